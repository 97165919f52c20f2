"""What transformers makes of a request, with none of this project's code."""

from typing import NamedTuple

import numpy as np
import torch
import transformers
from lead_reference import visual_entropy
from tiny import TEXT_ONLY, TILED, auto_class
from transformers.models.clip.image_processing_pil_clip import CLIPImageProcessorPil
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

import lead_jax


class Logits(NamedTuple):
    logits: object


class RecordLogits(lead_jax.Method):
    """Puts each step's logits in the trace."""

    def adjust(self, state, vocab, logits):
        return state, lead_jax.Adjusted(logits, Logits(logits))


class Reference:
    def __init__(self, folder, model=None, dtype=torch.float32):
        self.folder = folder
        auto = auto_class(transformers.AutoConfig.from_pretrained(folder))
        self.model = model or auto.from_pretrained(folder, dtype=dtype).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def inputs(self, question, images=(), system=None, **image_settings):
        content = [*({"type": "image"} for _ in images), {"type": "text", "text": question}]
        chat = {"conversation": [{"role": "user", "content": content}], "tokenize": False}
        if system:
            turn = {"role": "system", "content": [{"type": "text", "text": system}]}
            chat["conversation"].insert(0, turn)
        config = self.model.config
        if config.model_type in TEXT_ONLY:
            for turn in chat["conversation"]:
                turn["content"] = turn["content"][-1]["text"]
        if config.model_type in (*TILED, "llava"):
            processor = self.processor(**image_settings)
            text = processor.apply_chat_template(**chat, add_generation_prompt=True)
            inputs = processor(text=text, images=list(images) or None, return_tensors="pt")
            return {name: value for name, value in inputs.items() if name != "attention_mask"}

        text = self.tokenizer.apply_chat_template(**chat, add_generation_prompt=True)
        inputs = {}
        if images:
            processor = Qwen2VLImageProcessorPil.from_pretrained(self.folder, **image_settings)
            inputs = dict(processor(list(images), return_tensors="pt"))
            for grid in inputs["image_grid_thw"]:
                text = text.replace("<|image_pad|>", "<|slot|>" * (int(grid.prod()) // 4), 1)
        text = text.replace("<|slot|>", "<|image_pad|>")
        return {**inputs, "input_ids": self.tokenizer(text, return_tensors="pt").input_ids}

    def processor(self, **settings):
        config, template = self.model.config, self.tokenizer.chat_template
        patch = config.vision_config.patch_size
        if config.model_type == "llava":
            return transformers.LlavaProcessor(
                CLIPImageProcessorPil.from_pretrained(self.folder),
                self.tokenizer,
                patch_size=patch,
                vision_feature_select_strategy="default",
                num_additional_image_tokens=1,
                chat_template=template,
            )
        return transformers.Idefics3Processor(
            Idefics3ImageProcessorPil.from_pretrained(self.folder, **settings),
            self.tokenizer,
            image_seq_len=(config.vision_config.image_size // patch // config.scale_factor) ** 2,
            chat_template=template,
        )

    @torch.no_grad()
    def forward(self, inputs, tokens=(), **more):
        ids = torch.cat([inputs["input_ids"], torch.tensor([tokens], dtype=torch.long)], dim=1)
        if "image_grid_thw" in inputs:  # without this, transformers silently uses 1-D positions
            more["mm_token_type_ids"] = (ids == self.model.config.image_token_id).int()
        return self.model(**{**inputs, "input_ids": ids}, **more)

    def logits(self, inputs, tokens):
        """The logits that led to each of `tokens`, from one pass with no cache."""
        out = self.forward(inputs, tokens[:-1], logits_to_keep=len(tokens))
        return out.logits[0, :, : len(self.tokenizer)].float().numpy()

    def visual_entropy(self, inputs, layer=-1):
        states = self.forward(inputs, output_hidden_states=True).hidden_states[layer]
        states = states[inputs["input_ids"] == self.model.config.image_token_id]
        head = self.model.lm_head.weight.detach()
        return visual_entropy(states.float().numpy(), head.float().numpy())

    @torch.no_grad()
    def greedy(self, inputs, steps, lead=None, entropies=None):
        """A plain loop with 1-D positions, with LEAD or visual entropy if given."""
        out, tokens = self.forward(inputs, use_cache=True, logits_to_keep=1), []
        table = self.model.get_input_embeddings().weight
        while len(tokens) < steps and self.tokenizer.eos_token_id not in tokens:
            logits = out.logits[0, -1].numpy()
            if entropies is not None and entropies[logits.argmax()] > 0.5:
                logits = logits - 0.75 * entropies
            token = int(logits.argmax())
            token, fed = lead.step(logits, token) if lead else (token, table[token])
            tokens.append(token)
            fed = torch.as_tensor(fed).float()[None, None]
            out = self.model(inputs_embeds=fed, past_key_values=out.past_key_values)
        return tokens


def assert_same_logits(result, reference, inputs, tolerance=1e-4):
    expected = reference.logits(inputs, result.token_ids)
    found = result.trace["logits"][:, : expected.shape[1]]
    error = np.abs(found - expected).max() / np.abs(expected).max()
    assert error < tolerance
    return error
