import upslope as up


def test_a_seed_gives_the_cpus_draws(device):
    def draws(where):
        up.manual_seed(0)
        x = up.tensor([0.2, 0.7], device=where, requires_grad=True)
        gammas = up.distributions.Gamma(x, 1, validate_args=False).rsample()
        return [up.poisson(x), up.binomial(99, x), gammas, *up.autograd.grad(gammas.sum(), x)]

    for actual, expected in zip(draws(device), draws("cpu"), strict=True):
        assert actual.device == device
        assert actual.cpu().allclose(expected)
