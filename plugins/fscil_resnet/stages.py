"""A ResNet as its stages, for methods that train only the later ones or mix features halfway."""

from itertools import chain

from torch import Tensor, nn

from fscil_bench import Backbone, UserError


def stages(backbone: Backbone) -> list[list[nn.Module]]:
    """The residual blocks. A stage starts at each block whose shortcut changes the shape."""
    found: list[list[nn.Module]] = []
    for module in backbone.network.modules():
        if hasattr(module, "conv1") and hasattr(module, "downsample"):
            if not found or module.downsample is not None:
                found.append([])
            found[-1].append(module)
    if len(found) < 3:
        raise UserError(f"'{backbone.name}' is not a ResNet. Choose a --backbone such as resnet20.")
    return found


def tail(backbone: Backbone, first: int = -1) -> nn.Sequential:
    """From the maps that enter stage `first` to the feature. It shares the backbone's modules."""
    return nn.Sequential(*chain(*stages(backbone)[first:]), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def trainable_tail(backbone: Backbone, first: int = -1) -> nn.Sequential:
    """As `tail`, with all before it frozen."""
    backbone.eval().requires_grad_(False)
    return tail(backbone, first).requires_grad_()


def trainable_block(backbone: Backbone) -> nn.Sequential:
    """From the maps that enter the last block to the feature, with all before it frozen."""
    backbone.eval().requires_grad_(False)
    return nn.Sequential(stages(backbone)[-1][-1], nn.AdaptiveAvgPool2d(1), nn.Flatten()).requires_grad_()


def with_maps(backbone: Backbone, later: nn.Sequential, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The features, and the maps that entered `later`, a tail of this backbone."""
    entered: list[Tensor] = []
    with later[0].register_forward_pre_hook(lambda _, inputs: entered.append(inputs[0])):
        return backbone(pixels), entered[0]
