import type { Context } from '../context.js';
import { whyNoWrites } from '../http/no-route.js';
import { sendJson } from '../http/respond.js';
import type { PlainRoute } from '../http/route.js';
import { debugRoute } from './debug.js';
import { discoveryRoutes, offerOf, podOffer } from './discovery.js';
import { eventResource } from './events.js';
import { metricsResources } from './metrics.js';
import { objectResources } from './objects.js';
import { podResource } from './pods.js';
import { readingRoutes } from './reading.js';
import { REVIEW_OFFERS, reviewRoutes } from './reviews.js';

const STREAM_OFFERS = [
  podOffer('attach', 'PodAttachOptions', 'create', 'get'),
  podOffer('exec', 'PodExecOptions', 'create', 'get'),
  podOffer('log', 'Pod', 'get'),
  podOffer('portforward', 'PodPortForwardOptions', 'create', 'get'),
];

/** A cluster's node shows only its pods: the rest is the API server's to show. */
function clusterNodeRoutes(context: Context): PlainRoute[] {
  const pods = podResource(context.pods);
  return [
    ...discoveryRoutes([offerOf(pods), ...STREAM_OFFERS]),
    ...readingRoutes(context, pods),
    {
      // kubectl blames a missing pod on its namespace, unless that exists.
      methods: ['GET'],
      paths: ['/api/v1/namespaces/:name'],
      answer: ({ response, parameters: { name } }) =>
        sendJson(response, {
          apiVersion: 'v1',
          kind: 'Namespace',
          metadata: { name },
          status: { phase: 'Active' },
        }),
    },
  ];
}

export function apiRoutes(context: Context): PlainRoute[] {
  const { config } = context.service;
  if (config.kubeconfig !== undefined) return clusterNodeRoutes(context);
  const resources = [
    podResource(context.pods),
    ...objectResources(context),
    eventResource(context),
    ...metricsResources(context),
  ];
  const offers = [
    ...resources.map(offerOf),
    ...STREAM_OFFERS,
    podOffer('ephemeralcontainers', 'Pod', 'patch'),
    ...REVIEW_OFFERS,
  ];
  return [
    ...discoveryRoutes(offers),
    ...resources.flatMap((resource) => readingRoutes(context, resource)),
    ...reviewRoutes(offers, whyNoWrites(config)),
    debugRoute(context),
    {
      // `kubectl describe node` complains without it.
      methods: ['GET'],
      paths: [`/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/${config.nodeName}`],
      answer({ response }) {
        const lease = {
          metadata: { name: config.nodeName },
          spec: { holderIdentity: config.nodeName },
        };
        sendJson(response, { apiVersion: 'coordination.k8s.io/v1', kind: 'Lease', ...lease });
      },
    },
  ];
}
