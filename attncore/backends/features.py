"""The sets of `Case.features` that several libraries apply."""

BASIC = {"causal", "window", "scale", "q_lengths"}
FLASH = BASIC | {"two_sided_window", "softcap"}  # what every version of flash-attn has
TILES = {"tile_window", "head_windows", "uneven_tiles", "scale"}
ANY_MASK = BASIC | TILES | {"two_sided_window", "chunk"}  # for those given the mask itself
MLA = {"mla", "head_dim_v", "scale"}
