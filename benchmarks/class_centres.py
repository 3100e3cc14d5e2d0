"""Fig. 5 of the LGP-CAG2G paper: how near each GNN brings a small random graph's nodes to their class centre.

The paper says only that its graph is random and has 6 nodes. Here they are of two classes, each GNN is
trained to tell the classes apart, and the distance is given as a share of that between the two centres.

python benchmarks/class_centres.py [PLOT.svg]
"""

import sys

import torch
from matplotlib.figure import Figure
from torch import nn
from torch.nn.functional import cross_entropy

from fscil_bench import class_means
from fscil_lgp_cag2g import gnns
from fscil_lgp_cag2g.graph import edge_weights

WIDTH, STEPS, GRAPHS = 16, 100, 10
LABELS = torch.tensor([0, 0, 0, 1, 1, 1])


def distance_to_centre(name: str, seed: int) -> float:
    torch.manual_seed(seed)
    nodes = 0.3 * (torch.randn(2, WIDTH)[LABELS] + torch.randn(1, 6, WIDTH))
    edges, gnn, head = edge_weights(nodes), gnns.build(name, WIDTH, 6), nn.Linear(WIDTH, 2)
    optimizer = torch.optim.Adam([*gnn.parameters(), *head.parameters()], 0.01)
    for _ in range(STEPS):
        optimizer.zero_grad()
        cross_entropy(head(gnn(nodes, edges)[0]), LABELS).backward()
        optimizer.step()
    learnt = gnn(nodes, edges)[0].detach()
    centres = class_means(learnt, LABELS)
    return ((learnt - centres[LABELS]).norm(dim=1).mean() / centres[0].dist(centres[1])).item()


if __name__ == "__main__":
    found = torch.tensor([[distance_to_centre(name, seed) for seed in range(GRAPHS)] for name in gnns.GNNS])
    for name, values in zip(gnns.GNNS, found, strict=True):
        print(f"{name:10} {values.mean():.3f} (deviation {values.std():.3f})")
    if sys.argv[1:]:
        figure = Figure(figsize=(7, 3.2), layout="tight")
        axes = figure.add_subplot(ylabel="Node to centre / centre to centre")
        axes.bar(list(gnns.GNNS), found.mean(1), yerr=found.std(1), capsize=3)
        figure.savefig(sys.argv[1], metadata={"Date": None})
