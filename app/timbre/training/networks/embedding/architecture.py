"""A 2-D ResNet over filter banks, 1-D residual blocks, and attentive statistics pooling (Okabe et al., 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

BAND_COUNT = 80
EMBEDDING_SIZE = 192

_STAGE_STRIDES = ((1, 1), (2, 1), (2, 2), (2, 1))  # (frequency, time); the stem also halves the frame rate
_ATTENTION_SIZE = 128


@dataclass(frozen=True)
class NetworkShape:
    stage_channels: tuple[int, ...]
    stage_depths: tuple[int, ...]
    temporal_channels: int
    temporal_depth: int


STUDENT_SHAPE = NetworkShape((16, 32, 64, 96), (1, 2, 3, 1), 256, 3)
TEACHER_SHAPE = NetworkShape((32, 64, 128, 192), (2, 3, 4, 2), 384, 3)


class ResidualBlock(nn.Module):
    def __init__(self, input_channels: int, output_channels: int, stride: tuple[int, int]) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_build_convolution(input_channels, output_channels, 3, stride),
            nn.ReLU(),
            *_build_convolution(output_channels, output_channels, 3, (1, 1), initial_scale=0.2),
        )
        keeps_shape = stride == (1, 1) and input_channels == output_channels
        self.shortcut = nn.Sequential(
            *([] if keeps_shape else _build_convolution(input_channels, output_channels, 1, stride))
        )

    def forward(self, maps: Tensor) -> Tensor:
        return functional.relu(self.body(maps) + self.shortcut(maps))


class TemporalBlock(nn.Module):
    """Dilated 1-D convolutions with squeeze-and-excitation (Hu et al., 2018)."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv1d(channels, channels, 3, padding=dilation, dilation=dilation, bias=False),
            nn.BatchNorm1d(channels),
            nn.ReLU(),
            nn.Conv1d(channels, channels, 1, bias=False),
            nn.BatchNorm1d(channels),
        )
        self.gate = nn.Sequential(
            nn.Linear(channels, channels // 4), nn.ReLU(), nn.Linear(channels // 4, channels), nn.Sigmoid()
        )

    def forward(self, frames: Tensor) -> Tensor:
        residual = self.body(frames)
        return frames + residual * self.gate(residual.mean(2))[:, :, None]


class EmbeddingNetwork(nn.Module):
    """Maps (batch, frames, BAND_COUNT) mean-normalized log filter banks to (batch, EMBEDDING_SIZE) embeddings."""

    def __init__(self, shape: NetworkShape) -> None:
        super().__init__()
        channels = shape.stage_channels[0]
        self.stem = nn.Sequential(nn.Conv2d(1, channels, 5, (1, 2), 2, bias=False), nn.BatchNorm2d(channels))
        self.band_bias = nn.Parameter(torch.zeros(1, channels, BAND_COUNT, 1))  # convolutions cannot tell bands apart
        blocks = []
        for output_channels, depth, stride in zip(
            shape.stage_channels, shape.stage_depths, _STAGE_STRIDES, strict=True
        ):
            for index in range(depth):
                blocks.append(ResidualBlock(channels, output_channels, (1, 1) if index else stride))
                channels = output_channels
        self.stages = nn.Sequential(*blocks)
        width, pooled_channels = shape.temporal_channels, 3 * shape.temporal_channels
        self.temporal = nn.Sequential(
            nn.Conv1d(channels * BAND_COUNT // 8, width, 1, bias=False),
            nn.BatchNorm1d(width),
            *(TemporalBlock(width, index + 1) for index in range(shape.temporal_depth)),
            nn.Conv1d(width, pooled_channels, 1, bias=False),
            nn.BatchNorm1d(pooled_channels),
            nn.ReLU(),
        )
        self.attention = nn.Sequential(
            nn.Conv1d(pooled_channels, _ATTENTION_SIZE, 1), nn.Tanh(), nn.Conv1d(_ATTENTION_SIZE, pooled_channels, 1)
        )
        self.pooled_norm = nn.BatchNorm1d(2 * pooled_channels)
        self.head = nn.Sequential(
            nn.Dropout(0.1),
            nn.Linear(2 * pooled_channels, EMBEDDING_SIZE),
            nn.BatchNorm1d(EMBEDDING_SIZE, affine=False),
        )
        self.confidence = nn.Sequential(
            nn.Linear(2 * pooled_channels, _ATTENTION_SIZE), nn.ReLU(), nn.Linear(_ATTENTION_SIZE, 1), nn.Sigmoid()
        )

    def forward(self, filter_banks: Tensor) -> tuple[Tensor, Tensor]:
        """Return unit-length embeddings, and each one's (batch, 1) predicted cosine with its speaker's center."""
        maps = functional.relu(self.stem(filter_banks.transpose(1, 2)[:, None]) + self.band_bias)
        frames = self.temporal(self.stages(maps).flatten(1, 2))
        weights = self.attention(frames).float().softmax(2)
        means = (weights * frames).sum(2)
        variances = (weights * frames * frames).sum(2) - means * means
        pooled = self.pooled_norm(torch.cat([means, variances.clamp(min=1e-4).sqrt()], 1))
        return functional.normalize(self.head(pooled).float()), self.confidence(pooled.detach()).float()


def _build_convolution(
    input_channels: int, output_channels: int, kernel_size: int, stride: tuple[int, int], initial_scale: float = 1.0
) -> list[nn.Module]:
    norm = nn.BatchNorm2d(output_channels)
    nn.init.constant_(norm.weight, initial_scale)
    return [nn.Conv2d(input_channels, output_channels, kernel_size, stride, kernel_size // 2, bias=False), norm]
