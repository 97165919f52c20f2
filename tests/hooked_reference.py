"""The comparison methods as hooks over transformers, with none of this project's code.

Each gives the adjusted logits that led to `tokens`, from whole passes with no cache.
"""

import contextlib
import math

import numpy as np
import torch
import transformers
from torch.nn.functional import cosine_similarity, silu


def blocks(reference):
    return reference.model.model.language_model.layers


@contextlib.contextmanager
def hooked(*handles):
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def cut(z, scores, share):
    return np.where(z - z.max(-1, keepdims=True) < math.log(share), -np.inf, scores)


def vcd(reference, inputs, tokens):
    pixels = inputs["pixel_values"].reshape(-1, 3, 2, 196)
    noise = np.random.default_rng(0).standard_normal((len(pixels), 3, 1, 196), np.float32)
    rates = 1e-5 + (0.005 - 1e-5) * torch.linspace(-6, 6, 1000).double().sigmoid()
    kept = (1 - rates).cumprod(0)[500].item()
    noised = kept**0.5 * pixels + (1 - kept) ** 0.5 * torch.from_numpy(noise)
    z = reference.logits(inputs, tokens)
    w = reference.logits({**inputs, "pixel_values": noised.flatten(1)}, tokens)
    return cut(z, 2 * z - w, 0.1)


def sid(reference, inputs, tokens):
    ids = inputs["input_ids"][0]
    image, seen = torch.where(ids == reference.model.config.image_token_id)[0], {}

    def rank(module, args, output):
        attention = output[1][0].mean(0)[:, image]
        attention[: len(ids) - 1] = attention[len(ids) - 1]
        hidden = image[attention.argsort(-1)[:, max(round(0.1 * len(image)), 1) :]]
        seen["mask"] = torch.zeros(len(attention), len(attention)).scatter(1, hidden, -1e30)

    def mask(module, args, kwargs):
        return args, {**kwargs, "attention_mask": kwargs["attention_mask"] + seen["mask"]}

    z = reference.logits(inputs, tokens)
    masks = [b.register_forward_pre_hook(mask, with_kwargs=True) for b in blocks(reference)[2:]]
    with hooked(blocks(reference)[1].self_attn.register_forward_hook(rank), *masks):
        return cut(z, 1.5 * z - 0.5 * reference.logits(inputs, tokens), 0.1)


@torch.no_grad()
def dola(reference, inputs, tokens):
    states = reference.forward(inputs, tokens[:-1], output_hidden_states=True).hidden_states
    exits = torch.stack(states[0 : len(blocks(reference)) // 2 : 2])[:, 0, -len(tokens) :]
    log_p = torch.tensor(reference.logits(inputs, tokens)).log_softmax(-1)
    log_q = reference.model.lm_head(exits)[..., : log_p.shape[-1]].log_softmax(-1)
    log_m = ((log_p.exp() + log_q.exp()) / 2).log()
    divergence = sum((x.exp() * (x - log_m)).sum(-1) for x in (log_p, log_q))
    chosen = log_q[divergence.argmax(0), torch.arange(len(tokens))]
    return cut(log_p.numpy(), (log_p - chosen).numpy(), 0.1)


@contextlib.contextmanager
def changed_scores(reference, change):
    """`change(block, scores)` gets [heads, queries, keys] before the causal mask."""

    def attention(module, q, k, v, mask, scaling, **_):
        k, v = (x.repeat_interleave(len(q[0]) // len(k[0]), 1) for x in (k, v))
        scores = change(module.layer_idx, (q @ k.mT * scaling)[0])
        scores = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -math.inf)
        return (scores.softmax(-1) @ v).transpose(1, 2), None

    transformers.AttentionInterface.register("changed", attention)
    text = reference.model.model.language_model.config
    text._attn_implementation = "changed"
    try:
        yield
    finally:
        text._attn_implementation = "eager"


def log_softmax(logits):
    return torch.tensor(logits).log_softmax(-1).numpy()


def pai(reference, inputs, tokens, without_image, alpha):
    image = torch.where(inputs["input_ids"][0] == reference.model.config.image_token_id)[0]

    def change(block, scores):
        if block >= 2:
            scores[:, -len(tokens) :, image] += alpha * scores[:, -len(tokens) :, image].abs()
        return scores

    with changed_scores(reference, change):
        z = log_softmax(reference.logits(inputs, tokens))
    w = log_softmax(reference.logits(without_image, tokens))
    return log_softmax(cut(z, 1.1 * (z - w) + w, 0.1))


def m3id(reference, inputs, tokens, without_image, confidence):
    z, w = (log_softmax(reference.logits(x, tokens)) for x in (inputs, without_image))
    gamma = np.exp(-0.02 * np.arange(1, len(tokens) + 1))[:, None]
    unsure = z.max(-1, keepdims=True) < math.log(confidence)
    return log_softmax(z + unsure * (1 - gamma) / gamma * (z - w)), unsure.ravel().tolist()


def contrast(reference, inputs, tokens, weak_inputs):
    z, w = (reference.logits(x, tokens) for x in (inputs, weak_inputs))
    return cut(z, 2 * z - w, 0.1)


@torch.no_grad()
def deco(reference, inputs, tokens, exits, mass):
    states = reference.forward(inputs, tokens[:-1], output_hidden_states=True).hidden_states
    z, norm = (
        torch.tensor(reference.logits(inputs, tokens)),
        reference.model.model.language_model.norm,
    )
    early = reference.model.lm_head(norm(torch.cat([states[x] for x in exits])))
    scores = torch.full_like(z, -math.inf)
    for step, own in enumerate(early[:, -len(tokens) :, : z.shape[1]].unbind(1)):
        top = z[step].softmax(-1).topk(20)
        kept = top.indices[: torch.searchsorted(top.values.cumsum(0), mass) + 1]
        chances = own.softmax(-1)[:, kept]
        chosen = own[chances.argmax() // len(kept)]
        scores[step, kept] = (z[step] + 0.6 * chances.max() * chosen)[kept]
    return scores.numpy()


def memvr(reference, inputs, tokens, threshold):
    text, ids = reference.model.model.language_model, inputs["input_ids"][0]
    embedded = reference.forward(inputs, output_hidden_states=True).hidden_states[0][0]
    image = embedded[ids == reference.model.config.image_token_id]
    done = torch.arange(len(ids) + len(tokens) - 1) < len(ids) - 1
    due = torch.zeros_like(done)

    def watch(module, args, output):
        top = reference.model.lm_head(text.norm(output[0])).topk(10).values.log_softmax(-1)
        due[:] = ~done & (-(top.exp() * top).sum(-1) / math.log(10) > threshold)
        done[due] = True

    def retrace(mlp, args, f):
        r = silu(mlp.up_proj.weight.abs().mean() / image.abs().mean() * args[0] @ image.T) @ image
        r = r * f.abs().mean(-1, keepdim=True) / r.abs().mean(-1, keepdim=True)
        return torch.where(due[:, None], 0.72 * f + 0.28 * r, f)

    depth = len(text.layers)
    band = [i for i in range(depth) if 9 * depth / 32 < i < 16 * depth / 32]
    watching = [text.layers[i].register_forward_hook(watch) for i in band]
    with hooked(*watching, *(text.layers[i + 1].mlp.register_forward_hook(retrace) for i in band)):
        return reference.logits(inputs, tokens), done[len(ids) - 1 :].tolist()


def flexac(reference, inputs, tokens, vectors, steered):
    first = inputs["input_ids"].shape[1] - 2

    def steer(index):
        def hook(module, args, h):
            v = -torch.from_numpy(vectors[index])
            new = h + (100 * (-cosine_similarity(h, v, dim=-1)).clamp(0)).sigmoid()[..., None] * v
            new = new * h.norm(dim=-1, keepdim=True) / new.norm(dim=-1, keepdim=True)
            return torch.cat([h[:, :first], new[:, first:]], dim=1)

        return blocks(reference)[index].register_forward_hook(hook)

    with hooked(*map(steer, steered)):
        return reference.logits(inputs, tokens)


@torch.no_grad()
def soft_thinking(reference, inputs, tokens):
    from transformers import generation

    table, fed, found = reference.model.get_input_embeddings(), [], []
    filters = [generation.TemperatureLogitsWarper(0.6), generation.TopKLogitsWarper(30)]
    filters += [generation.TopPLogitsWarper(0.95), generation.MinPLogitsWarper(0.001)]

    def feed(module, args, embedded):
        if fed:
            embedded[0, -len(fed) :] = torch.stack(fed)

    with hooked(table.register_forward_hook(feed)):
        for step in range(len(tokens)):
            found.append(reference.logits(inputs, tokens[: step + 1])[-1])
            scores = generation.LogitsProcessorList(filters)(None, torch.tensor(found[-1])[None])
            top = scores[0].softmax(-1).topk(10)
            fed.append(top.values / top.values.sum() @ table.weight[top.indices])
    return np.stack(found)


@torch.no_grad()
def grounded(reference, inputs, tokens):
    ids, size = inputs["input_ids"][0], len(reference.tokenizer)
    image = torch.where(ids == reference.model.config.image_token_id)[0]

    def look_harder(module, args, kwargs):
        mask = kwargs["attention_mask"].clone()
        mask[..., len(ids) - 1 :, image] += 1
        return args, {**kwargs, "attention_mask": mask}

    states = reference.forward(inputs, output_hidden_states=True).hidden_states[-1][0, image]
    read = reference.model.lm_head(states)[:, :size].log_softmax(-1)
    lens = read.logsumexp(0).clamp(min=-9)
    visual = (8 * read.std(0) / read.std(0).mean() - 8).sigmoid()
    grey = {**inputs, "pixel_values": 0 * inputs["pixel_values"]}
    later = blocks(reference)[8:]
    with hooked(*(b.register_forward_pre_hook(look_harder, with_kwargs=True) for b in later)):
        z, w = (torch.tensor(reference.logits(x, tokens)) for x in (inputs, grey))
    contrasts, scores = 3 * z.log_softmax(-1) - 2 * w.log_softmax(-1), z.clone()
    for t in range(len(tokens)):
        if torch.distributions.Categorical(logits=z[t]).entropy() > 1:
            support = contrasts[: t + 1].amax(0) + lens
            loss = 8 * min(t / 20, 1) * ((min(t / 40, 3) - 4 - support) / 2).sigmoid()
            loss[tokens[:t]] = 1
            loss[tokens[:t][-8:]] = 6
            scores[t] -= visual * loss
    return cut(z.numpy(), scores.numpy(), 0.03) - phrase_losses(tokens, size)


def phrase_losses(tokens, size, memory=256):
    losses = np.zeros((len(tokens), size), np.float32)
    for t in range(len(tokens)):
        for at in range(max(t - memory, 0), t):
            lengths = [
                n for n in range(3, min(at, 8) + 1) if tokens[at - n : at] == tokens[t - n : t]
            ]
            losses[t, tokens[at]] = max(losses[t, tokens[at]], max(lengths, default=2) - 2)
    return losses
