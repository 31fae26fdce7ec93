"""What a suite's gates may ask about the device."""

from kernvet.runtime.devices import Cuda, Device


def architecture(device: Device) -> str | None:
    """As --target spells it."""
    if not isinstance(device, Cuda):
        return None
    properties = device.module.get_device_properties(device.module.current_device())
    amd = getattr(properties, "gcnArchName", "").partition(":")[0]
    return amd if amd.startswith("gfx") else f"sm_{properties.major}{properties.minor}"
