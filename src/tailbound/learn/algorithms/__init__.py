"""The algorithms that improve the policies. They are named here, and load only when used."""

BUILT_IN = {
    "mappo": f"{__name__}.ppo:MAPPO",
    "maa2c": f"{__name__}.ppo:MAA2C",
    "coma": f"{__name__}.coma:COMA",
    "maddpg": f"{__name__}.maddpg:MADDPG",
    "sac": f"{__name__}.sac:SAC",
    "pathwise": f"{__name__}.pathwise:Pathwise",
}
DEFAULT = "mappo"
DIFFERENTIATING = "pathwise"  # for a simulator that vouches for its gradients
SAMPLE_EFFICIENT = "sac"  # for a simulator whose steps cost more than its updates
