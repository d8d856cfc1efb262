"""The fields that a model file may hold.

Changing the fields of a released part makes a new format: raise the version, and add a step to
`migrations`.
"""

from typing import Any, TypedDict

from tceem_avalanche.errors import TceemError

FORMAT_VERSION = 4


class Document(TypedDict):
    """The JSON in the file's header. `encoding` says how a value is written."""

    #: The fields of `STATE`.
    state: dict[str, Any]
    #: Each has a "class", a "plugin" (its entry point's group and name, or None) and a "state".
    components: list[dict[str, Any]]


STATE = (
    "routing features fusion objective tasks input_shape input_dtype class_names preprocessing "
    "recipe is_numbered operating_point stale_thresholds last_numbers readout"
)

_CONFIDENCE = "calibration buffer task_local needs temperature widths maps inputs targets"
_SUBSPACE = "rank prior balance clusters shortlist floor means bases mixtures offsets outline"
_RIDGE = "penalty widths count gram sums weights"
_PCA = "rank whiten base moments"
_TUNED = (
    "backbone size blocks pretrained epochs optimizer lr batch tau limit shape needs normalise "
    "base initial batch_size"
)

#: By entry point. A part that is not fitted has only some of its fields. Other packages' plugins
#: answer for their own state.
FIELDS = {
    "parts": {
        "task": "name size expert architecture classes outputs seen class_counts extractor "
        "in_domain calibration sketches number is_balanced is_adopted held_out held_out_accuracy "
        "expert_share temperature statistics fallback adapters table histograms fillers "
        "is_concealed merged origins tallies",
        "adapters": "downs ups",
        "top-blocks": "features shape rank epochs lr",
        "calibration": "temperature class_temperature class_weight error familiarities",
        "familiarity": "ranks look look_ranks is_tiny scores",
        "ranks": "knots levels scale power count",
        "readout": "centre projection density owners labels shape lone shifts ridge discriminant "
        "weights",
        "density": "whitener means axes shifts offsets freedom temperature",
        "kernel-ridge": "metric rows weights",
        "discriminant": "weights offsets labels classes",
        "statistics": "centre scale classes counts means ranks directions shared diagonal rest",
        "fallback": "in_domain calibration is_needed",
        "histograms": "numbers categories edges counts",
        "filler": "missing mean spread basis",
        "operating-point": "normal thresholds basis",
        "sketch": "mean factor noise",
        "per-task": "selector",
        "pooled": "selector",
        "gaussian": "mean whitener",
        "merged": "models extractors average columns width",
        "mixture": "plain whiteners shifts volumes",
        "moments": "count mean covariance",
        "outline": "mean basis offset",
        "projection": "base mean basis needs task_local",
        "score-map": "x y",
        "sigmoid": "slope offset",
        "task-extractor": "recipe weights",
    },
    "selectors": {
        **dict.fromkeys(["energy", "max-logit", "msp", "not-mine"], _CONFIDENCE),
        **dict.fromkeys(["equal", "oracle"], "tasks"),
        "fecam": "shrinkage gaussians",
        "kmeans": "clusters centroids",
        "lof": "neighbors points k radius density",
        "mahalanobis": "shrinkage gaussian",
        "ncm": "means",
        "ranpac": f"size {_RIDGE}",
        "reconstruction": "rank normalise mean basis unit",
        "relative-mahalanobis": "shrinkage models moments background",
        "ridge": _RIDGE,
        "single": "tasks task",
        "sklearn": "detector",
        "subspace": _SUBSPACE,
        "auto": f"{_SUBSPACE} scales",
        "activations": "rank convolutions scales model centre spread",
    },
    "features": {
        **dict.fromkeys(["auto", "oriented", "oriented2", "pixels"], ""),
        **dict.fromkeys(["paper", "tuned"], _TUNED),
        **dict.fromkeys(["pca", "pca-look-ahead"], _PCA),
        "fourier": "base size frequency scale",
        "lifted": "base size",
        "timm": "model size pretrained middle precision normalise interpolation named network",
    },
    "experts": {
        **dict.fromkeys(["auto", "none"], "features shape"),
        "adapter": "features shape rank epochs lr",
        "head": "features shape tries_adapters",
        "dnetpad": "features shape size pretrained needs",
        "trees": "features shape rounds leaves depth lr penalty is_optional",
        "mlp": "features shape hidden layers",
        "timm": "features shape model size pretrained needs normalise interpolation",
    },
    "fusions": {
        **dict.fromkeys(["direct", "hard", "paper", "product", "softmax"], ""),
        **dict.fromkeys(["calibrated", "shared"], "weight crowd"),
        "top-k": "k",
    },
    "objectives": {
        "gamblers": "t",
        "not-mine": "buffer post_hoc inputs targets owners",
        "outlier-exposure": "weight",
        "self-negatives": "",
    },
}


def require_declared(document: Document) -> None:
    parts = [("The model", document["state"], STATE)]
    for record in document["components"]:
        group, name = record["plugin"] or ("", "")
        if name in FIELDS.get(group, ()):
            parts.append((record["class"], record["state"], FIELDS[group][name]))
    for owner, state, declared in parts:
        if strangers := state.keys() - declared.split():
            raise TceemError(
                f"{owner} holds {', '.join(sorted(strangers))}, for which model format "
                f"{FORMAT_VERSION} has no place. Keep your own state in a subclass or a plugin."
            )
