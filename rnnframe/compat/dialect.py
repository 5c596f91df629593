"""The names that code written for RETURNN finds: in imports, in `eval` strings and on `self`."""

from __future__ import annotations

import ast
import functools
import getpass
import importlib.util
import inspect
import logging
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from rnnframe.compat import functions, imports, old_layers, transducer, utilities, warping
from rnnframe.compat.dims import DIM_NAMES
from rnnframe.compat.eval_options import EvalOptionFiller
from rnnframe.compat.helper_modules import HelperModules
from rnnframe.compat.old_data import OldData
from rnnframe.compat.tensorflow_names import TELLTALE_NAMES, ForVersion1, WithOldNames
from rnnframe.compat.views import LayerView
from rnnframe.core.call import Call
from rnnframe.core.config_code import Dialect
from rnnframe.core.initializers import initializer
from rnnframe.core.layer import Layer
from rnnframe.engine.config.pretrain import WrapEpochValue
from rnnframe.layers.math.eval import Eval
from rnnframe.registry import Classes
from rnnframe.tensor import Data

log = logging.getLogger(__name__)

REFUSED_NAMES = {
    "OpCodeCompiler": "it would compile C++. Write the operation with TensorFlow's own, or leave out the option that "
    "uses it, such as `custom_score_combine`",
    "import_": "it would fetch code from the internet. Copy that code beside the config, and import it from there",
    "TFHorovod": "several workers are set up from TF_CONFIG or Slurm, with no code in the config",
    "Loss": "derive the class from rnnframe.Loss",
}


def _functions_of(module: ModuleType) -> dict[str, Any]:
    own = inspect.getmembers(module, lambda member: inspect.isfunction(member) and member.__module__ == module.__name__)
    return {name: function for name, function in own if not name.startswith("_")}


_TENSOR_NAMES = {
    **_functions_of(functions),
    **_functions_of(transducer),
    **_functions_of(warping),
    "Data": OldData,
    "Tensor": OldData,
    **DIM_NAMES,
}
_OTHER_NAMES = {
    "WrapEpochValue": WrapEpochValue,
    "get_initializer": lambda s, **_: initializer(s),
    "LayerBase": old_layers.LayerBase,
    "_ConcatInputLayer": old_layers._ConcatInputLayer,
    "CopyLayer": old_layers.CopyLayer,
    "get_concat_sources_data_template": old_layers.get_concat_sources_data_template,
    "register_layer_class": old_layers.register_layer_class,
    "Vocabulary": utilities.OldVocabulary,
    "NumbersDict": utilities.NumbersDict,
    "Lexicon": utilities.Lexicon,
    "HyperParam": utilities.hyper_param,
    "cf": utilities.cf,
    "cleanup_env_var_path": utilities.cleanup_env_var_path,
    "get_login_username": getpass.getuser,
    "PY3": True,
    "py2_utf8_str_to_unicode": str,
}


class ReturnnDialect(Dialect):
    """The dialect of one config. `variables` are its globals, and `classes` those that it registers."""

    def __init__(self, variables: Mapping[str, Any], classes: Classes) -> None:
        super().__init__()
        self.tf = WithOldNames()
        self._variables = variables
        self._config = variables["config"]  # The file may later use that name for something else.
        self.modules = HelperModules(variables["__file__"], self.builtins, classes)
        self._eval_options = EvalOptionFiller()

    def adapt_to(self, tree: ast.AST) -> None:
        """Before the config runs: tell from its code which TensorFlow it was written for."""
        for node in ast.walk(tree):
            if (
                isinstance(node, ast.Attribute)
                and node.attr in TELLTALE_NAMES
                and getattr(node.value, "id", "") == "tf"
            ):
                log.debug("the config uses tf.%s, so tf.where has its meaning from TensorFlow 1", node.attr)
                self.tf = ForVersion1()
                return

    @functools.cached_property
    def _old_names(self) -> dict[str, Any]:
        return {
            **_TENSOR_NAMES,
            **_OTHER_NAMES,
            "v1": self.tf.compat.v1,
            "v2": self.tf.compat.v2,
            "get_global_config": lambda **_: self._config,
            "generic_import_module": self.modules.from_file,
            "auto_register_layer_classes": self._register_layer_classes,
        }

    def imported(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> object:
        top = name.partition(".")[0]
        if top == "tensorflow" and not level:
            return imports.import_tensorflow(self.tf, name, fromlist)
        if imports.is_old_module(name) and not level:
            return imports.within(imports.OldName(top, self._old_names, REFUSED_NAMES), name, fromlist)
        if level and (globals or {}).get("__name__") == "__config__":
            return self.modules.imported(f"{self.modules.package_above(level)}.{name}".rstrip("."), fromlist)
        absolute = importlib.util.resolve_name("." * level + name, (globals or {}).get("__package__"))
        return self.modules.imported(absolute, fromlist)

    def names(self) -> dict[str, Any]:
        return {**self._variables, **super().names(), **_TENSOR_NAMES, "tf_compat": self.tf.compat}

    def options_before_planning(self, layer: Layer) -> Mapping[str, object]:
        assert isinstance(layer, Eval)
        libraries = {*super().names(), *_TENSOR_NAMES, "tf_compat"}
        return self._eval_options.before_planning(layer, self._variables.keys() - libraries)

    def options_in_planning(self, layer: Layer) -> Mapping[str, object]:
        assert isinstance(layer, Eval)
        return self._eval_options.for_loops(layer)

    def confirms_whole_sequences(self, layer: Layer) -> bool:
        assert isinstance(layer, Eval)
        return self._eval_options.confirms_whole_sequences(layer)

    def data(self, value: Data) -> Data:
        return OldData.like(value)

    def layer(self, layer: Layer, run: Call | None = None, output: Data | None = None) -> Any:
        return LayerView(layer, run, output)

    def _register_layer_classes(self, given: Any) -> None:
        """Register the layer classes that are in a file, given by its name, or in a dict or a list."""
        given = vars(self.modules.from_file(given)) if isinstance(given, str) else given
        for value in list(given.values() if isinstance(given, Mapping) else given):
            if isinstance(value, type) and issubclass(value, old_layers.LayerBase) and value.layer_class:
                old_layers.register_layer_class(value)
