"""The recipe key that names a pretrained network."""

from typing import ClassVar, Self, override

from pydantic import Field, ValidationInfo, field_validator

from timbre.training.importers.onnx_network import is_hub_reference
from timbre.training.recipes.schema import ADAPTATION_CONTEXT, Recipe


class NetworkRecipe(Recipe):
    requires_network: ClassVar[bool] = True

    network: str = Field("", validate_default=True)

    @field_validator("network")
    @classmethod
    def _validate_network(cls, network: str, info: ValidationInfo) -> str:
        """Adaptation uses the network in the base bundle, whatever source its stored recipe names."""
        if info.context == ADAPTATION_CONTEXT:
            return ""
        if cls.requires_network and not network:
            raise ValueError(
                f"the {info.data.get('method')} method requires the path or hub repository of an ONNX network"
            )
        return network

    @override
    def get_external_resources(self) -> dict[str, str]:
        return ({"network": self.network} if self.network else {}) | super().get_external_resources()

    @override
    def strip_paths(self) -> Self:
        return super().strip_paths().model_copy(update={} if is_hub_reference(self.network) else {"network": ""})
