import { startService } from '@caulk/service';
import type { Cluster } from '../../cluster/index.js';
import type { Actor } from '../actor.js';
import { linkTo } from './link.js';
import { answerObjects } from './objects.js';
import { linkPods } from './pods.js';
import { linkStorage } from './storage.js';

/** It stands in for cluster-link, whose client of the API server does not go through `Env`. */
export function clusterLink(cluster: Cluster): Actor {
  return {
    name: 'cluster-link',
    kind: 'service',
    start: ({ scope }, env, { config, random }) =>
      startService(scope, 'cluster-link', config, env, (service) => {
        const link = linkTo(service, cluster, random);
        linkPods(link);
        answerObjects(link);
        linkStorage(link);
      }),
  };
}
