"""The sets of `Case.features` that several libraries apply."""

BASIC = {"causal", "window", "scale", "q_lengths"}
FLASH = BASIC | {"two_sided_window", "softcap"}  # what every version of flash-attn has
TILES = {"tile_window", "head_windows", "uneven_tiles", "scale"}
TOP_K = {"top_k", "top_k_block"}
# For those that are given the mask itself.
ANY_MASK = BASIC | TILES | TOP_K | {"two_sided_window", "chunk", "mask_mod", "score_mod"}
MLA = {"mla", "head_dim_v", "scale"}
