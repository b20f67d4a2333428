import {
  ContainerState,
  ListContainersRequest,
  ListPodSandboxRequest,
  PodSandboxState,
} from '@caulk/proto/cri';
import type { Context } from '../context.js';
import { sendJson } from '../http/respond.js';
import { type PlainCall, POD_READERS, type Route } from '../http/route.js';

/** The kubelet's own lists. */
export function podRoutes(context: Context): Route[] {
  const { pods } = context;
  const common = { methods: ['GET'], subresources: POD_READERS };
  return [
    {
      ...common,
      paths: ['/pods'],
      readOnly: true,
      async answer({ scope, response }) {
        sendJson(response, listOf((await pods.all(scope)).map(({ pod }) => pod)));
      },
    },
    {
      ...common,
      paths: ['/runningpods'],
      debugging: true,
      answer: async (call) => sendJson(call.response, listOf(await runningPods(context, call))),
    },
  ];
}

function listOf(items: object[]): object {
  return { kind: 'PodList', apiVersion: 'v1', metadata: {}, items };
}

/** The pods as the runtime has them, whoever made them. */
async function runningPods(
  { runtime }: Context,
  { scope: { signal } }: PlainCall,
): Promise<object[]> {
  const ready = { filter: { state: { state: PodSandboxState.SANDBOX_READY } } };
  const running = { filter: { state: { state: ContainerState.CONTAINER_RUNNING } } };
  const [{ items }, { containers }] = await Promise.all([
    runtime.call('listPodSandbox', ListPodSandboxRequest.fromPartial(ready), { signal }),
    runtime.call('listContainers', ListContainersRequest.fromPartial(running), { signal }),
  ]);
  const bySandbox = new Map<string, object[]>(items.map(({ id }) => [id, []]));
  for (const { podSandboxId, metadata, image } of containers) {
    bySandbox.get(podSandboxId)?.push({ name: metadata?.name, image: image?.image });
  }
  return items.map(({ id, metadata }) => ({
    metadata: { name: metadata?.name, namespace: metadata?.namespace, uid: metadata?.uid },
    spec: { containers: bySandbox.get(id) },
  }));
}
