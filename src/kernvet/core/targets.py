"""The GPUs that a kernel can be compiled for without having one."""

KIB = 1024

# The most shared memory, in bytes, that one program may use.
TARGETS: dict[str, int] = {
    "sm_70": 96 * KIB,  # V100
    "sm_75": 64 * KIB,  # T4, RTX 20
    "sm_80": 163 * KIB,  # A100
    "sm_86": 99 * KIB,  # A10, A40, RTX 30
    "sm_87": 163 * KIB,  # Jetson Orin
    "sm_89": 99 * KIB,  # L4, L40, RTX 40
    "sm_90": 227 * KIB,  # H100, H200
    "sm_100": 227 * KIB,  # B200
    "sm_103": 227 * KIB,  # B300
    "sm_120": 99 * KIB,  # RTX 50
    "gfx90a": 64 * KIB,  # MI210, MI250
    "gfx942": 64 * KIB,  # MI300
    "gfx950": 160 * KIB,  # MI350
    "gfx1100": 64 * KIB,  # RX 7900
    "gfx1201": 64 * KIB,  # RX 9070
}
