"""Speaker templates: float32 rows with named fields. Stacked rows form one contiguous matrix."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike

from timbre.core.arrays import Floats, Integers


@dataclass(frozen=True)
class TemplateLayout:
    """Each field's length, or its own layout if it is a section. The order is a stored format."""

    fields: Mapping[str, int | TemplateLayout]

    @cached_property
    def column_slices(self) -> dict[str, slice]:
        lengths = (field if isinstance(field, int) else field.length for field in self.fields.values())
        return dict(zip(self.fields, build_slices(lengths), strict=True))

    @cached_property
    def length(self) -> int:
        return max(column_slice.stop for column_slice in self.column_slices.values())

    def join_fields(self, **values: ArrayLike) -> Floats:
        """Concatenate `values` along the last axis, in layout order."""
        joined = np.concatenate([values[name] for name in self.fields], axis=-1)
        if joined.shape[-1] != self.length:
            raise ValueError(f"the template has {joined.shape[-1]} values; expected {self.length}")
        return joined

    def build_template(self, **values: ArrayLike) -> SpeakerTemplate:
        return SpeakerTemplate(self, self.join_fields(**values))


@dataclass(frozen=True, eq=False)
class SpeakerTemplate:
    """One speaker's enrollment. It is valid only for the model that built it."""

    layout: TemplateLayout
    vector: Floats  # (layout.length,)
    model_id: str = ""  # set by `Model.enroll_speaker`, as is the next field
    fingerprints: tuple[bytes, ...] = ()  # of the enrollment recordings, for the replay check

    def to_batch(self) -> TemplateBatch:
        return TemplateBatch(self.layout, self.vector[None])


@dataclass(frozen=True, eq=False)
class TemplateBatch:
    layout: TemplateLayout
    matrix: Floats  # (templates, layout.length)

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, indices: Integers | Sequence[int] | slice) -> TemplateBatch:
        return TemplateBatch(self.layout, self.matrix[indices])

    def get_field(self, name: str) -> Floats:
        """Return a (templates, field length) view."""
        return self.matrix[:, self.layout.column_slices[name]]

    def get_section(self, name: str) -> TemplateBatch:
        """Return a view of a field that has its own layout."""
        layout = self.layout.fields[name]
        assert isinstance(layout, TemplateLayout)
        return TemplateBatch(layout, self.get_field(name))


def stack_templates(templates: Iterable[SpeakerTemplate]) -> TemplateBatch:
    """Stack one or more templates of the same model."""
    template_list = list(templates)
    return TemplateBatch(template_list[0].layout, np.array([template.vector for template in template_list]))


def build_slices(lengths: Iterable[int]) -> list[slice]:
    """Return consecutive slices of the given lengths, starting at 0."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(lengths, initial=0))]
