import { KUBERNETES_VERSION } from '@caulk/contracts';
import { send, sendJson } from '../http/respond.js';
import type { Route } from '../http/route.js';

/** Whoever may list the pods may learn that there are pods. */
export const POD_READERS = ['pods', 'proxy'];

const subresource = (name: string, kind: string, verbs: string[]): object => {
  return { name: `pods/${name}`, singularName: '', namespaced: true, kind, verbs };
};

const DOCUMENTS = {
  '/version': KUBERNETES_VERSION,
  '/api': { kind: 'APIVersions', versions: ['v1'] },
  '/apis': { kind: 'APIGroupList', apiVersion: 'v1', groups: [] },
  '/api/v1': {
    kind: 'APIResourceList',
    groupVersion: 'v1',
    resources: [
      {
        name: 'pods',
        singularName: 'pod',
        namespaced: true,
        kind: 'Pod',
        verbs: ['get', 'list', 'watch'],
        shortNames: ['po'],
        categories: ['all'],
      },
      subresource('attach', 'PodAttachOptions', ['create', 'get']),
      subresource('exec', 'PodExecOptions', ['create', 'get']),
      subresource('log', 'Pod', ['get']),
      subresource('portforward', 'PodPortForwardOptions', ['create', 'get']),
    ],
  },
};

/** What kubectl asks before it gets to a pod. */
export function discoveryRoutes(): Route[] {
  const common = { methods: ['GET'], subresources: POD_READERS };
  return [
    ...Object.entries(DOCUMENTS).map(([path, document]): Route => ({
      ...common,
      paths: [path],
      answer: ({ response }) => sendJson(response, document),
    })),
    {
      // An empty schema. With none, `kubectl apply` stops before it is told where manifests go.
      ...common,
      paths: ['/openapi/v2'],
      answer: ({ response }) => send(response, 'application/octet-stream', ''),
    },
    {
      // kubectl blames a missing pod on its namespace, unless that exists.
      ...common,
      paths: ['/api/v1/namespaces/:name'],
      answer({ response, parameters: { name } }) {
        const status = { phase: 'Active' };
        sendJson(response, { apiVersion: 'v1', kind: 'Namespace', metadata: { name }, status });
      },
    },
  ];
}
