"""LEAD and visual entropy in plain NumPy, written from their definitions."""

import math

import numpy as np


def softmax(z, axis=-1):
    e = np.exp(np.asarray(z, np.float64) - np.max(z, axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def entropy(p, axis=-1):
    return -(p * np.log(np.where(p > 0, p, 1))).sum(axis=axis)


def visual_entropy(states, head):
    return entropy(softmax(states @ head.T, axis=0), axis=0) / math.log(len(states))


class ReferenceLead:
    """The paper's LEAD for one request. `spell` gives a token's text."""

    def __init__(self, table, anchor, spell, closing, text="", window=128, weight=0.4, budget=5):
        self.table, self.anchor, self.spell, self.closing = table, anchor, spell, closing
        self.text, self.window, self.weight, self.budget = text, window, weight, budget
        self.latent, self.reference, self.since, self.count = True, None, 0, 0
        self.spent, self.queue = False, []

    def step(self, logits, token):
        if self.queue:
            token = self.queue.pop(0)
        self.text += self.spell(token)
        p = softmax(logits)
        h = entropy(p)
        entered = False
        if "</think>" in self.text or self.spent:
            self.latent = False
        elif self.reference is None:
            self.reference = h
        else:
            self.since += 1
            leaves = self.latent and (h < self.reference or h == 0)
            enters = not self.latent and h > self.reference and self.since >= self.window
            if (leaves or enters) and self.count == self.budget:
                self.spent, self.latent = True, False
                if "<think>" in self.text:
                    self.queue = list(self.closing)
            elif leaves or enters:
                self.latent, self.reference, self.since, entered = enters, h, 0, enters
                self.count += 1
        if not self.latent:
            return token, self.table[token]
        mixture = p.astype(self.table.dtype) @ self.table
        if entered and self.anchor is not None:
            mixture = (1 - self.weight) * mixture + self.weight * self.anchor
        return token, mixture
