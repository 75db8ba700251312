"""The prior of each kind of form that a term of the sparse additive hazard can take."""

from ...solvers.spike_slab_prior import Kind

# The cohort's two traits are how many exposures act, and how far their effects depart from straight lines.
KINDS = {
    "linear": Kind(-0.8, 0.7, (0.9, 0.0), 0.2, signed=True),
    "levels": Kind(-0.8, 0.7, (0.9, 0.0), 0.18),
    "shape": Kind(-2.3, 0.5, (0.9, 2.5), 0.24, signed=True),
    "smooth": Kind(-3.2, 0.5, (0.9, 2.5), 0.15),
    "added_smooth": Kind(-4.0, 1.0, (0.0, 3.0), 0.1, heredity=3.0),
    "covariate": Kind(0.0, 1.0, (0.0, 0.0), 0.15),
    "step": Kind(-4.4, 1.5, (0.9, 2.0), 0.24, signed=True),
    "rough": Kind(-4.0, 1.0, (0.0, 2.5), 0.15, heredity=3.0),
    "time_varying": Kind(-2.5, 1.5, (0.0, 2.0), 0.18, heredity=2.3),
    "pair": Kind(-3.7, 0.5, (0.0, 1.8), 0.18, heredity=1.8),
    "joint_linear": Kind(-0.2, 0.0, (0.0, 0.0), 0.11, signed=True),
    "joint_shape": Kind(-1.4, 0.0, (0.0, 1.5), 0.27, signed=True),
    "joint_smooth": Kind(-3.2, 0.0, (0.0, 1.5), 0.15),
    "joint_time_varying": Kind(-1.5, 0.0, (0.0, 1.5), 0.1),
}
# Several kinds are ways to be a straight line, a gentle curve or a sharp one, and are reported as that.
REPORTED_AS = {
    "levels": "linear",
    "shape": "smooth",
    "added_smooth": "smooth",
    "covariate": "smooth",
    "step": "rough",
    "joint_shape": "joint_smooth",
}
