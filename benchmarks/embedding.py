"""The t-SNE view of features, as in the paper's Figure 4."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from tceem_avalanche.report.canvas import legend, style


def tsne_figure(
    features: Mapping[str, ArrayLike], tasks: ArrayLike, names: Sequence[str], dimensions: int = 3
) -> Figure:
    """One panel for each titled set of features (n, d), coloured by `tasks` (n,)."""
    from sklearn.manifold import TSNE

    owners = np.asarray(tasks)
    embedder = TSNE(dimensions, perplexity=min(30, len(owners) / 4), max_iter=500, random_state=0)
    with style():
        figure = Figure((4 * len(features), 4), layout="constrained")
        for number, (title, values) in enumerate(features.items(), 1):
            points = embedder.fit_transform(np.asarray(values))
            projection = "3d" if dimensions == 3 else None
            axes = figure.add_subplot(1, len(features), number, projection=projection, title=title)
            dots = [axes.plot(*points[owners == t].T, ".", ms=3)[0] for t in range(len(names))]
        legend(figure, dots, names)
    return figure
