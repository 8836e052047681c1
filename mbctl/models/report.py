"""What `fit` found out about a model. It is saved with the model."""

import msgspec


class FitReport(msgspec.Struct, frozen=True, kw_only=True):
    """`rmse` and `linear_rmse` are free-run errors on data that the fit did not see."""

    choices: dict[str, str] = {}
    rmse: dict[str, float] = {}
    linear_rmse: dict[str, float] = {}
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [f"{name}: {value}" for name, value in self.choices.items()]
        if self.rmse:
            lines.append("Held-out free-run RMSE:")
        for name, rmse in self.rmse.items():
            lines.append(f"  {name}: {rmse:.3g} (linear model: {self.linear_rmse[name]:.3g})")
        lines += [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join(lines) or "This model was written, not fitted."
