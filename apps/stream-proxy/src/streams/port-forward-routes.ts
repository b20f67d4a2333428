import type { PodView } from '@caulk/contracts';
import { relayPortForward } from '@caulk/kube-streams';
import { hasFinished } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import type { Context } from '../context.js';
import { HttpError } from '../http/errors.js';
import { type Call, POD_PATH, type Route, type UpgradeCall } from '../http/route.js';

export function portForwardRoutes(context: Context): Route[] {
  const { runtime, pods, limits, service } = context;
  let connections = 0;

  async function locate(scope: Scope, podSandboxId: string, port: number): Promise<string> {
    if (connections >= service.config.maxStreams) {
      throw new Error(
        `this node forwards its most connections (${connections}): raise --max-streams`,
      );
    }
    connections++;
    scope.defer(() => connections--, 'slot');
    const { signal } = scope;
    return (await runtime.call('portForward', { podSandboxId, port: [port] }, { signal })).url;
  }

  async function stream(call: UpgradeCall): Promise<void> {
    const ports = portsOf(call);
    const [view, sandboxId] = await pods.find(call, withSandbox);
    const isOver = (now: PodView): boolean =>
      hasFinished(now.pod) || (now.sandboxId ?? sandboxId) !== sandboxId;
    const pod = `${view.pod.metadata.namespace}/${view.pod.metadata.name}`;
    await context.streams.run(
      call,
      { kind: 'port-forward', view, isOver },
      ({ scope, started, ...rest }) =>
        relayPortForward(scope, call.upgrade, {
          ...rest,
          ports,
          limits,
          onAccept: started,
          locate: (connection, port) => locate(connection, sandboxId, port),
          onFailure: (port, cause) =>
            service.log.warn({ pod, port, cause }, 'a forwarded connection failed'),
        }),
    );
  }

  const paths = [
    '/portForward/:namespace/:pod',
    '/portForward/:namespace/:pod/:uid',
    `${POD_PATH}/portforward`,
  ];
  return [{ methods: ['GET', 'POST'], verb: 'create', debugging: true, paths, stream }];
}

function withSandbox(view: PodView): [PodView, string] {
  if (view.sandboxId !== undefined && !hasFinished(view.pod)) return [view, view.sandboxId];
  throw new HttpError(400, `pod ${view.pod.metadata.name} is not running`);
}

function portsOf({ style, query }: Call): number[] {
  const texts = query.getAll(style === 'api' ? 'ports' : 'port').flatMap((list) => list.split(','));
  return texts.map((text) => {
    const port = /^\d+$/.test(text) ? Number(text) : 0;
    if (port >= 1 && port <= 65_535) return port;
    throw new HttpError(400, `"${text}" is not a port: give a number from 1 to 65535`);
  });
}
