"""What each named operation of `linalg` computes."""

# As for `np.einsum`. In a convolution's input, a capital is a place in the result, strided, plus
# the place in the window that has the small letter, dilated.
PRODUCTS = {
    "dot": "k,k->",
    "matvec": "ik,k->i",
    "vecmat": "k,kj->j",
    "matmul": "ik,kj->ij",
    "batch_matvec": "bik,bk->bi",
    "batch_matmul": "bik,bkj->bij",
    "quantized_matmul": "ik,kj,,->ij",
    "conv_1d": "W,w->W",
    "conv_2d": "HW,hw->HW",
    "conv_3d": "DHW,dhw->DHW",
    "conv_1d_nwc_wcf": "nWc,wcf->nWf",
    "conv_2d_nhwc_hwcf": "nHWc,hwcf->nHWf",
    "conv_2d_nchw_fchw": "ncHW,fchw->nfHW",
    "conv_3d_ndhwc_dhwcf": "nDHWc,dhwcf->nDHWf",
    "depthwise_conv_2d_nhwc_hwc": "nHWc,hwc->nHWc",
    **{f"pooling_nhwc_{kind}": "nHWc,hw->nHWc" for kind in ("sum", "max", "min")},
}

# For floats, for integers, and for complex numbers.
ELEMENTWISE = {
    "add": ("arith.addf", "arith.addi", "complex.add"),
    "sub": ("arith.subf", "arith.subi", "complex.sub"),
    "mul": ("arith.mulf", "arith.muli", "complex.mul"),
    "div": ("arith.divf", "arith.divsi", "complex.div"),
    "max": ("arith.maximumf", "arith.maxsi"),
    "min": ("arith.minimumf", "arith.minsi"),
    "negf": ("arith.negf",),
    "abs": ("math.absf",),
    **{name: (f"math.{name}",) for name in ("ceil", "floor", "exp", "log", "sqrt", "tanh")},
}
