import type { Pod } from '@caulk/pod-spec';
import {
  ContainerState,
  ListContainersRequest,
  ListPodSandboxRequest,
  PodSandboxState,
} from '@caulk/proto/cri';
import type { Context } from '../context.js';
import { sendJson } from '../http/respond.js';
import { isOn, type PlainCall, POD_PATH, type Route } from '../http/route.js';
import { Catalog } from './catalog.js';
import { POD_READERS } from './discovery.js';
import { selectorOf } from './selectors.js';
import { tableOf } from './table.js';
import { watchPods } from './watch.js';

export function podRoutes(context: Context): Route[] {
  const { pods } = context;
  const catalog = new Catalog(Date.now() * 1000);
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
    {
      ...common,
      paths: ['/api/v1/pods', '/api/v1/namespaces/:namespace/pods'],
      async answer(call) {
        const selects = selectorOf(call.parameters.namespace, call.query);
        if (isOn(call.query, 'watch')) {
          return watchPods(context, catalog, call, selects, (pod) => present(call, pod));
        }
        const { entries, version } = catalog.update(await pods.all(call.scope));
        const items = entries.map(({ pod }) => pod).filter(selects);
        const resourceVersion = String(version);
        sendJson(
          call.response,
          asTable(call, items, resourceVersion) ?? listOf(items, resourceVersion),
        );
      },
    },
    {
      ...common,
      paths: [POD_PATH, `${POD_PATH}/status`],
      async answer(call) {
        const found = await pods.find(call, ({ pod }) => pod);
        const { entries } = catalog.update(await pods.all(call.scope));
        const entry = entries.find(({ pod }) => pod.metadata.uid === found.metadata.uid);
        sendJson(call.response, present(call, entry?.pod ?? found));
      },
    },
  ];
}

function listOf(items: object[], resourceVersion?: string): object {
  return { kind: 'PodList', apiVersion: 'v1', metadata: { resourceVersion }, items };
}

function present(call: PlainCall, pod: Pod): object {
  return asTable(call, [pod], pod.metadata.resourceVersion) ?? pod;
}

function asTable(call: PlainCall, pods: Pod[], resourceVersion?: string): object | undefined {
  if (!call.request.headers.accept?.includes('as=Table')) return undefined;
  const includeObject = call.query.get('includeObject');
  return tableOf(pods, { resourceVersion, includeObject, now: Date.now() });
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
