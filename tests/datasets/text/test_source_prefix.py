from rnnframe.datasets import open_dataset


def labels_of(dataset):
    labels = dataset.vocabularies["data"].labels
    return [[labels[each] for each in dataset.sequence(index)["data"]] for index in range(len(dataset))]


def test_a_tag_is_one_label_before_each_source_of_its_part(write):
    lexicon = {"class": "TextPairsDataset", "source": {"units": "characters", "protected_symbols": ["<fr>", "<nl>"]}}
    french = {**lexicon, "file": write("fr.tsv", "word\tphones\nou\tu\n"), "source_prefix": "<fr>"}
    dutch = {**lexicon, "source_file": write("nl", "u\n"), "target_file": write("ph", "y\n"), "source_prefix": "<nl>"}
    mix = open_dataset({"class": "CombinedDataset", "datasets": {"fr": french, "nl": dutch}})
    assert labels_of(mix) == [["<fr>", "o", "u", "</s>"], ["<nl>", "u", "</s>"]]


def test_a_prompt_enters_the_vocabulary_and_leaves_an_empty_source_empty(write):
    files = {"source_file": write("en", "a\n\nb\n"), "target_file": write("de", "A\nX\nB\n")}
    dataset = open_dataset({"class": "TextPairsDataset", **files, "source": "words", "source_prefix": "to de: "})
    assert labels_of(dataset) == [["to", "de:", "a", "</s>"], ["</s>"], ["to", "de:", "b", "</s>"]]


def test_a_prefix_does_not_hide_a_header_of_aligned_files(write, caplog):
    files = {"source_file": write("en", "source\na\n"), "target_file": write("de", "target\nA\n")}
    len(open_dataset({"class": "TextPairsDataset", **files, "source_prefix": "<de>"}))
    assert "'source' may be a header" in caplog.text
