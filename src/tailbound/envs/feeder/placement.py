"""Where on the network the houses are."""

from tailbound.envs.feeder.network import load_network
from tailbound.envs.feeder.network_options import NetworkOptions


class Placement:
    def __init__(self, options: NetworkOptions) -> None:
        self.options = options
        self.network = load_network(options.network)
        self.names = [f"house_{index}" for index in range(self.network.houses)]
