import torch

from torchsurv_mix.solvers.newton import solve_with_intercepts


def test_the_step_past_many_intercepts_is_newtons():
    generator = torch.Generator().manual_seed(0)
    noise, gradient = (torch.randn(2, 12, *shape, generator=generator).double() for shape in ([12], []))
    information = (noise + noise.mT) / 4
    information[:, 3:, 3:] = -0.2
    information += torch.diag(torch.arange(5.0, 17))
    assert torch.allclose(solve_with_intercepts(information, gradient, 9), torch.linalg.solve(information, gradient))
