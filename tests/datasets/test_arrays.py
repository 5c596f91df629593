import pytest

from rnnframe.datasets import open_dataset
from rnnframe.errors import DataError


def test_a_stray_huge_label_does_not_become_the_number_of_classes():
    spec = {"class": "ArrayDataset", "data": {"data": [[0, 49_999_999]]}}
    with pytest.raises(DataError, match="'data' has the label 49,999,999"):
        open_dataset(spec)
    assert open_dataset({**spec, "labels": {"data": 50_000_000}}).templates["data"].dim == 50_000_000
