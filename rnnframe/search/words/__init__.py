"""How labels spell words, and the scorers that work on words: the lexicon, hot words and the word bonus."""
