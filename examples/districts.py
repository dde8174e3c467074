from citylearn.citylearn import CityLearnEnv


class Days(CityLearnEnv):
    def reset(self, seed=None, options=None):
        day = (seed or 0) % 364  # CityLearn itself would take the days in turn.
        self.episode_time_steps = [(24 * day, 24 * day + 24)]
        return super().reset()[0], {"day": day}


def power(env, observations, actions, infos):
    return {"district_kw": env.net_electricity_consumption[env.time_step - 1]}
