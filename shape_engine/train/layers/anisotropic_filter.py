"""The anisotropic spectral filter (Boscaini et al. 2016; Boscaini 2017, section 6.2)."""

from torch import Tensor, nn


class AnisotropicFilter(nn.Linear):
    """f[s, m] = b_m + sum_i tau_m(lambda_si) phi_si^2, with one filter bank shared by all operators s (6.13).

    Since tau_m = sum_j w[m, j] beta_j, this is a linear map of each operator's geometry vector. Applied to
    its own output, it mixes the filter responses, again with weights shared by all operators.

    Args:
        in_features: Input channels per operator.
        out_features: Number of filters.
    """

    def forward(self, x: Tensor) -> Tensor:
        """Apply the filters.

        Args:
            x: (n, operators * in_features) or (n, operators, in_features).

        Returns:
            (n, operators, out_features).
        """
        return super().forward(x.reshape(len(x), -1, self.in_features))
