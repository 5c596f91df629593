"""Networks for the layers that draw samples, blank features or give a loss for each frame."""

from tests.support.examples.shapes import GRID, VECTOR, in_loop, layer, net

SCORES = {"scores": layer("softmax", n_out=5)}
SPREAD = {"spread": layer("linear", VECTOR, n_out=6, activation="tanh")}

EXAMPLES = {
    "sample_categorical": [net("sample_categorical"), net("sample_categorical", GRID, draws=7, num_samples=2)],
    "sample_gumbel_softmax": [
        net("sample_gumbel_softmax", temperature=0.5, num_samples=3),
        in_loop("sample_gumbel_softmax", log_space=True),
    ],
    "sample_normal": [
        net("sample_normal", std=0.5),
        net("sample_normal", given=SPREAD, log_std="spread", num_samples=2),
    ],
    "spec_augment": [net("spec_augment", max_time_share=0.5), net("spec_augment", GRID, max_feature_share=0.5)],
    "frame_loss": [
        net("frame_loss", "scores", SCORES, target="labels", kind_opts={"label_smoothing": 0.1}),
        net("frame_loss", "scores", {"scores": layer("linear", n_out=6)}, target="data", kind="mse"),
    ],
}
