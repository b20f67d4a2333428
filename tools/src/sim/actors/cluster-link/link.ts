import type { Bus, RequestDefinition } from '@caulk/bus';
import { NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { ApiPod, Cluster } from '../../cluster/index.js';
import type { SeededRandom } from '../../random.js';

const API_MS = 10;

/** One life's connection to the API server. */
export interface Link {
  scope: Scope;
  bus: Bus;
  cluster: Cluster;
  /** Answers a request after a round trip, if the server can be reached. */
  answer: <Request, Reply>(
    definition: RequestDefinition<Request, Reply>,
    handler: (request: Request, call: Scope) => NoInfer<Reply> | Promise<NoInfer<Reply>>,
  ) => void;
  /** Calls `sync` a round trip after each change in the cluster, and each call of what it returns. */
  keep: (name: string, sync: () => void) => () => void;
  /** Throws if there is none. */
  podWith: (uid: string) => ApiPod;
}

export function linkTo({ scope, bus }: Service, cluster: Cluster, random: SeededRandom): Link {
  return {
    ...{ scope, bus, cluster },
    answer(definition, handler) {
      bus.handle(scope, definition, async (request, call) => {
        await call.sleep(random.latency(API_MS));
        if (!cluster.reachable) throw new Error('the API server does not answer');
        return handler(request, call);
      });
    },
    keep(name, sync) {
      const due = new Wakeup();
      scope.on(cluster.events, 'changed', due.notify);
      scope.task(name, '', async (task) => {
        for (;;) {
          await task.sleep(random.latency(API_MS));
          if (cluster.reachable) sync();
          await due.wait(task, NO_DEADLINE);
        }
      });
      return due.notify;
    },
    podWith(uid) {
      const held = cluster.pods.get(uid);
      if (!held) throw new Error('the API server no longer has the pod');
      return held;
    },
  };
}
