import re
import shutil
from xml.etree import ElementTree

import pytest

from rnnframe import ConfigError
from rnnframe.inspection.shape_dump import dump_layer_shapes


def test_a_dot_file_has_the_loop_as_a_box_and_marks_prev_without_graphviz(config, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    dump_layer_shapes([config(), "--graph", str(tmp_path / "net.dot")])
    source = (tmp_path / "net.dot").read_text()
    names = dict(re.findall(r"(n\d+) \[label=.*?<b>(.*?)</b>", source))
    edges = {
        (names[b], names[a]) if "dir=back" in style else (names[a], names[b]): "prev:" in style
        for a, b, style in re.findall(r"(n\d+) -> (n\d+)(.*)", source)
    }
    assert {edge for edge, is_marked in edges.items() if is_marked} == {("embedded", "state"), ("context", "state")}
    assert {("data:data", "encoder"), ("pooled", "products"), ("pooled", "context"), ("state", "probs")} < edges.keys()
    (box,) = re.findall(r"subgraph cluster.*?\}", source, re.DOTALL)
    assert "<b>state</b>" in box and "<b>pooled</b>" not in box


def test_a_picture_without_graphviz_says_what_works(config, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ConfigError, match=r"a \.dot file does not"):
        dump_layer_shapes([config(), "--graph", str(tmp_path / "net.svg")])
    assert not (tmp_path / "net.svg").exists()


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_a_layers_name_stays_text_in_the_picture(config, tmp_path):
    name = r'<i>"é" &amp; \N'
    path = config(f"network[{name!r}] = {{'class': 'copy', 'from': 'pooled', 'is_output_layer': True}}")
    dump_layer_shapes([path, "++task", "search", "--graph", str(tmp_path / "net.svg")])
    texts = {text.strip() for text in ElementTree.parse(tmp_path / "net.svg").getroot().itertext()}
    assert {name, "prev:", "[B, ceil(T/4), 4]", "[B, 4], beam 3"} < texts
