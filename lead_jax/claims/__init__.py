"""Extract the objects that an English text asserts or denies, with rules and a lexicon."""
