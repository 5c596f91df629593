import builtins
import sys
import types

import pytest
import tensorflow as tf

from rnnframe import Dim
from rnnframe.engine.config.pretrain import WrapEpochValue
from rnnframe.errors import ConfigError

PUBLISHED_IMPORTS = {
    "TFUtil": """where_bc Data DimensionTag get_shape dropout nd_indices tile_transposed get_rnnt_linear_aligned_output
        get_initializer create_random_warp_flow_2d dense_image_warp compute_sampled_logits dot flatten_with_seq_len_mask
        matrix_triangular to_int32_64 get_shared_vocab check_input_dim get_shape_dim""",
    "Pretrain": "WrapEpochValue",
    "Util": "cleanup_env_var_path PY3 py2_utf8_str_to_unicode cf generic_import_module",
    "TFNetworkLayer": "auto_register_layer_classes _ConcatInputLayer register_layer_class LayerBase",
    "LmDataset": "Lexicon",
    "GeneratingDataset": "Vocabulary",
    "HyperParamTuning": "HyperParam",
    "TFCompat": "v1",
    "returnn.tf.compat": "v1",
    "returnn.tf.util.data": "Dim Data DimensionTag",
    "returnn.tf.util.basic": "safe_log safe_exp expand_dims_unbroadcast filter_ended_scores",
    "returnn.util.basic": "get_login_username NumbersDict",
    "returnn.datasets.generating": "Vocabulary",
    "extern.HawkAaronWarpTransducer": "rnnt_loss",
    "returnn.extern.HawkAaronWarpTransducer": "rnnt_loss",
}


@pytest.mark.parametrize("module", PUBLISHED_IMPORTS)
def test_what_published_configs_import_is_there(configured, module):
    names = PUBLISHED_IMPORTS[module].split()
    variables = configured(f"from {module} import {', '.join(names)}").variables
    assert not [name for name in names if type(variables[name]).__name__ == "OldName"]


def test_every_form_of_import_gives_the_same(configured):
    variables = configured("""
        import Pretrain, returnn.pretrain
        import returnn.pretrain as renamed
        from returnn import pretrain
        from Pretrain import *
        def later():
            from Pretrain import WrapEpochValue
            return WrapEpochValue
        found = {x.WrapEpochValue for x in (Pretrain, returnn.pretrain, renamed, pretrain)} | {WrapEpochValue}
    """).variables
    assert variables["found"] == {variables["later"]()} == {WrapEpochValue}


def test_nothing_changes_for_other_code(configured):
    before = builtins.__import__, list(sys.meta_path), list(sys.path)
    configured("import TFUtil, returnn.tf.util.basic, tensorflow as tf", "tf.log(1.0)")
    assert (builtins.__import__, sys.meta_path, sys.path) == before
    assert not {"TFUtil", "returnn"} & sys.modules.keys()
    assert not hasattr(tf, "log")


def test_an_installed_returnn_is_neither_used_nor_replaced(configured, monkeypatch):
    installed = types.ModuleType("returnn")
    monkeypatch.setitem(sys.modules, "returnn", installed)
    time = configured("from returnn.tf.util.data import SpatialDim", "time = SpatialDim('time')").variables["time"]
    assert isinstance(time, Dim)
    assert sys.modules["returnn"] is installed


@pytest.mark.parametrize("place", ["beside", "on the path"])
def test_the_users_own_modules_see_the_old_names_too(configured, tmp_path, monkeypatch, place):
    folder = tmp_path / ("" if place == "beside" else "elsewhere") / "recipe"
    folder.mkdir(parents=True)
    (folder / "__init__.py").write_text("from . import logs")
    (folder / "logs.py").write_text("import tensorflow as tf\nfrom Util import PY3\nzero = float(tf.log(1.0))")
    if place != "beside":
        monkeypatch.syspath_prepend(folder.parent)
    variables = configured("from recipe.logs import zero, PY3").variables
    assert (variables["zero"], variables["PY3"]) == (0, True)


def test_a_file_beside_the_config_hides_no_installed_module(configured, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    (tmp_path / "colorsys.py").write_text("raise RuntimeError")
    assert configured("from colorsys import rgb_to_hsv").variables["rgb_to_hsv"](0, 0, 0) == (0, 0, 0)


@pytest.mark.parametrize(
    ("mention", "use", "message"),
    [
        ("from TFUtil import OpCodeCompiler", "OpCodeCompiler(code='')", "would compile C\\+\\+. Write the operation"),
        ("from returnn.import_ import import_", "import_('a', 'b')", "Copy that code beside the config"),
        ("import TFHorovod", "TFHorovod.get_ctx()", "TF_CONFIG or Slurm"),
        ("from TFUtil import where_bcc", "where_bcc(1, 2, 3)", "Did you mean 'where_bc'"),
        ("from TFNetworkLayer import Loss\nclass Mine(Loss): pass", "Mine()", "derive the class from rnnframe.Loss"),
    ],
)
def test_what_is_missing_objects_only_when_it_is_used(configured, mention, use, message):
    configured(mention)
    with pytest.raises(ConfigError, match=rf"(?s)\.config, line \d.*{message}"):
        configured(mention, use)
