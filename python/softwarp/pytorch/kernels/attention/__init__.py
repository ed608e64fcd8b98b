"""The fused back ends of `scaled_dot_product_attention`.

`core` has the mathematics. Each back end's module has its layouts, masks and random stream.
"""
