"""The default network: regresses a scene coordinate and its uncertainty for each 8×8 output cell of an image."""

import math
from typing import NamedTuple

import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn import functional as F

from reloc_core.geometry.camera import Camera
from reloc_core.hypotheses.scene_coordinates import DROPOUT_RATE, FEATURE_CHANNEL_COUNT, compute_cell_centers
from reloc_mapping.learning.examples import TrainingExample
from reloc_mapping.learning.networks.anchors import compute_anchors
from reloc_mapping.learning.networks.base import Batch, Network, make_conv_block
from reloc_mapping.learning.settings import BuildSettings

INPUT_SCALE = 2 / 3  # of the layer's camera
BASE_ANCHOR_COUNT = 2560  # multiplied by scene_size_factor
DEPTH_WEIGHT = 0.3
LOSS_SCALE_RADIANS = 0.02  # the angular error above which the loss flattens
ROOM_CAPTURED_FRACTION = 0.5  # of a batch, at a scene_size_factor of 1
EMBEDDING_WIDTH = 64
NEIGHBOR_COUNT = 20  # of the anchors that a point is averaged from
NEGATIVE_COUNT = 512  # of the other anchors in the sampled softmax
MODE_SHARPNESS, LABEL_SHARPNESS = 0.3, 2.5  # of Gaussians, per squared anchor spacing
AMBIGUITY_WEIGHT = 0.7
REGRESSION_WEIGHT = 10.0


class Neighborhoods(NamedTuple):
    """For each cell, one anchor and its nearest neighbors."""

    indices: Tensor  # cells × neighbors
    anchors: Tensor  # cells × neighbors × 3
    embeddings: Tensor  # cells × neighbors × EMBEDDING_WIDTH
    spacings: Tensor  # cells × 1 × 1: the distance between adjacent anchors

    def compute_squared_distances(self, points: Tensor) -> Tensor:
        """From cells × 1 × 3 to cells × 1 × neighbors, in squared spacings."""
        return ((self.anchors - points) / self.spacings).square().sum(-1)[:, None]


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, kernel_size: int = 3) -> None:
        super().__init__()
        self.branch = make_conv_block(channels, channels, kernel_size)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)


class PointRegressor(Network):
    """A point is a softmax-weighted mean of anchors distributed over the map, plus an offset.

    Classification converges much faster than coordinate regression, and its precision is independent of map size.
    """

    mask_width, dropout_rate, predicts_points = FEATURE_CHANNEL_COUNT, DROPOUT_RATE, True
    batch_size, learning_rate_scale = 18, 0.8
    cpu_shard_count, is_quantized = 2, True
    anchors: Tensor
    anchor_spacings: Tensor
    neighbor_indices: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.to_8 = nn.Sequential(make_conv_block(3, 32, 4, 4), make_conv_block(32, 64, 4, 2), ResidualBlock(64))
        self.to_16 = nn.Sequential(make_conv_block(64, 128, 4, 2), ResidualBlock(128))
        self.to_32 = nn.Sequential(
            make_conv_block(128, 160, 3, 2), ResidualBlock(160), ResidualBlock(160), make_conv_block(160, 128, 1)
        )
        self.back_to_16 = nn.Sequential(ResidualBlock(128), ResidualBlock(128, 1))
        self.detail = make_conv_block(64, FEATURE_CHANNEL_COUNT, 1)
        self.back_to_8 = nn.Sequential(ResidualBlock(FEATURE_CHANNEL_COUNT, 1), ResidualBlock(FEATURE_CHANNEL_COUNT, 1))

    def make_input_camera(self, camera: Camera) -> Camera:
        return camera.resize_intrinsics(*(16 * max(2, round(side * INPUT_SCALE / 16)) for side in camera.size))

    def make_default_inputs(self, camera: Camera) -> dict[str, Tensor]:
        return {"cell_indices": torch.arange(len(compute_cell_centers(camera)))}

    def initialize_output_layers(
        self, examples: list[TrainingExample], scene_size_factor: float, settings: BuildSettings
    ) -> None:
        anchors = compute_anchors(examples, round(BASE_ANCHOR_COUNT * scene_size_factor), settings.seed)
        # Captured frames cover less of the possible views of a larger scene.
        self.captured_fraction = ROOM_CAPTURED_FRACTION / scene_size_factor**1.5
        self.anchor_tree = KDTree(anchors)
        distances, neighbor_indices = self.anchor_tree.query(anchors, NEIGHBOR_COUNT)
        self.register_buffer("anchors", torch.tensor(anchors).float())
        self.register_buffer("anchor_spacings", torch.tensor(distances[:, 1:5].mean(axis=1)).float())
        self.register_buffer("neighbor_indices", torch.tensor(neighbor_indices).int())
        self.embedding = nn.Sequential(
            nn.Linear(FEATURE_CHANNEL_COUNT, EMBEDDING_WIDTH, bias=False), nn.BatchNorm1d(EMBEDDING_WIDTH)
        )
        self.classifier = nn.Linear(EMBEDDING_WIDTH, len(anchors), bias=False)
        self.output = nn.Linear(FEATURE_CHANNEL_COUNT, 4)
        nn.init.zeros_(self.classifier.weight)
        nn.init.zeros_(self.output.weight)

    def extract_features(self, images: Tensor, cell_indices: Tensor | None = None) -> Tensor:
        """Return features as batch × cells × channels: of all cells, or only of `cell_indices`."""
        features_8 = self.to_8(images)
        features_16 = self.to_16(features_8)
        context = upsample_features(self.to_32(features_16))[..., : features_16.shape[2], : features_16.shape[3]]
        context = upsample_features(self.back_to_16(features_16 + context))
        if cell_indices is not None:  # The remaining layers are pointwise.
            features_8, context = select_cells(features_8, cell_indices), select_cells(context, cell_indices)
        return self.back_to_8(self.detail(features_8) + context).permute(0, 2, 3, 1).flatten(1, 2)

    def get_neighborhoods(self, anchor_indices: Tensor) -> Neighborhoods:
        indices = select_rows(self.neighbor_indices, anchor_indices).long()
        return Neighborhoods(
            indices,
            select_rows(self.anchors, indices),
            select_rows(self.classifier.weight, indices),
            select_rows(self.anchor_spacings, anchor_indices)[:, None, None],
        )

    def encode_cells(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """From cells × samples × channels, return the embeddings, and the offsets with their log errors."""
        rows, shape = features.flatten(0, 1), features.shape[:2]
        return self.embedding(rows).view(*shape, EMBEDDING_WIDTH), self.output(rows).view(*shape, 4)

    def predict_points(
        self, embeddings: Tensor, outputs: Tensor, neighborhoods: Neighborhoods
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the points, their log angular errors and the neighbors' logits, each for cells × samples."""
        _, anchors, anchor_embeddings, spacings = neighborhoods
        logits, (offsets, log_errors) = (anchor_embeddings @ embeddings.mT).mT, outputs.split([3, 1], dim=-1)
        # The mean of two modes belongs to neither, so the weights decrease with the distance from the first sample's.
        modes = anchors.gather(1, logits[:, :1].argmax(-1, keepdim=True).expand(-1, -1, 3))
        weights = (logits - MODE_SHARPNESS * neighborhoods.compute_squared_distances(modes)).softmax(-1)
        return weights @ anchors + offsets * spacings, log_errors[..., 0] - 3, logits

    def forward(self, image: Tensor, masks: Tensor, cell_indices: Tensor) -> tuple[Tensor, ...]:
        """Return each cell's point, log error and neighborhood probability, and its offset under each of `masks`.

        The backbone runs once. A mask drops the same channels in all cells, so it is one sample of the head's weights.
        """
        features = self.extract_features(image, cell_indices[None])[0]
        embeddings, outputs = self.encode_cells(features[:, None] * F.pad(masks, (0, 0, 1, 0), value=1.0))
        probabilities = self.classifier(embeddings[:, 0]).softmax(-1)
        neighborhoods = self.get_neighborhoods(probabilities.argmax(-1))
        points, log_errors, _ = self.predict_points(embeddings, outputs, neighborhoods)
        # The predicted error is conditional on the neighborhood, so an improbable neighborhood increases it.
        probabilities = probabilities.gather(1, neighborhoods.indices).sum(-1)
        log_errors = log_errors[:, 0] - AMBIGUITY_WEIGHT * probabilities.log()
        return points[:, 0], log_errors, probabilities, (points - points[:, :1])[:, 1:]

    def compute_loss(self, batch: Batch) -> Tensor:
        """Only `batch.cell_indices` are supervised: adjacent cells are redundant."""
        features = self.extract_features(batch.images, batch.cell_indices).float() * batch.dropout_masks[:, None]
        with torch.autocast(features.device.type, enabled=False):
            rays = (batch.points - batch.poses[:, None, :3, 3]).reshape(-1, 1, 3)
            (embeddings, outputs), points = (
                self.encode_cells(features.flatten(0, 1)[:, None]),
                batch.points.reshape(-1, 1, 3),
            )
            nearest_indices = self.anchor_tree.query(points[:, 0].numpy(force=True))[1]
            neighborhoods = self.get_neighborhoods(torch.from_numpy(nearest_indices).to(points.device))
            predicted_points, log_errors, logits = self.predict_points(embeddings, outputs, neighborhoods)
            angles = compute_angular_errors(predicted_points - points, rays)
            # Approximately logarithmic, so that ambiguous cells do not reduce the precision of the others.
            regression_loss = REGRESSION_WEIGHT * (angles / LOSS_SCALE_RADIANS + 1) ** 0.1
            uncertainty_loss = F.smooth_l1_loss(log_errors, (angles.detach() + 0.003).log(), reduction="none")
            labels = (-LABEL_SHARPNESS * neighborhoods.compute_squared_distances(points)).clamp_min(-30).softmax(-1)
            log_partition = self.estimate_log_partition(embeddings[:, 0], logits[:, 0], neighborhoods.indices)
            cross_entropy = log_partition[:, None] - (labels * logits).sum(-1)
            losses, valid_mask = regression_loss + 0.3 * uncertainty_loss + cross_entropy, batch.valid_mask.flatten()
            return losses[:, 0] @ valid_mask / valid_mask.sum().clamp_min(1)

    def estimate_log_partition(self, embeddings: Tensor, neighbor_logits: Tensor, neighbor_indices: Tensor) -> Tensor:
        """Sampled softmax: every `stride`-th anchor represents those outside the neighborhood, at a constant cost."""
        stride = -(-len(self.anchors) // NEGATIVE_COUNT)
        offset = int(neighbor_indices.sum()) % stride  # pseudorandom, and a function of the batch
        logits = embeddings @ self.classifier.weight[offset::stride].T
        rows, columns = (neighbor_indices % stride == offset).nonzero(as_tuple=True)
        logits[rows, neighbor_indices[rows, columns] // stride] = -1e4
        logits = torch.cat([neighbor_logits - math.log(stride), logits], dim=1)
        return neighbor_logits[:, 0] - logits.log_softmax(-1)[:, 0]


def compute_angular_errors(errors: Tensor, rays: Tensor) -> Tensor:
    """PnP is sensitive only to the error perpendicular to the ray, and depth is the noisier label."""
    ranges = rays.norm(dim=-1, keepdim=True).clamp_min(1e-6)
    errors, rays = errors / ranges, rays / ranges
    errors = errors - (1 - DEPTH_WEIGHT) * rays * (errors * rays).sum(-1, keepdim=True)
    return (errors.square().sum(-1) + 1e-6).sqrt()


def select_rows(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, with a faster gradient and a faster ONNX operator."""
    return table.index_select(0, indices.flatten()).unflatten(0, indices.shape)


def upsample_features(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2.0, mode="bilinear")


def select_cells(features: Tensor, cell_indices: Tensor) -> Tensor:
    """Return batch × channels × cells × 1, with channels last in memory."""
    cells = features.permute(0, 2, 3, 1).flatten(1, 2)
    return cells.gather(1, cell_indices[..., None].expand(-1, -1, cells.shape[2]))[:, :, None].permute(0, 3, 1, 2)
