"""The departure that all denoisers share."""

WIDE_DATA_DEPARTURE = (
    "With at least 17 more columns than intrinsic_dim, the kernel's distances and the PCA are approximated "
    "in a basis that nearby points share."
)
