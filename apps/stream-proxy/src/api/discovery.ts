import { KUBERNETES_VERSION } from '@caulk/contracts';
import { send, sendJson } from '../http/respond.js';
import type { PlainRoute } from '../http/route.js';
import { groupOf, pathOf, type Resource } from './resource.js';

/** A resource or a subresource, as discovery lists it. */
export interface Offer {
  apiVersion: string;
  name: string;
  kind: string;
  namespaced: boolean;
  verbs: string[];
  shortNames?: string[] | undefined;
  categories?: string[] | undefined;
}

export function offerOf(resource: Resource): Offer {
  const { apiVersion, plural, kind, shortNames, isClusterWide, isInAll } = resource;
  const verbs = ['get', 'list', ...(resource.follow ? ['watch'] : [])];
  return {
    apiVersion,
    name: plural,
    kind,
    namespaced: !isClusterWide,
    verbs,
    shortNames,
    categories: isInAll ? ['all'] : undefined,
  };
}

export function podOffer(name: string, kind: string, ...verbs: string[]): Offer {
  return { apiVersion: 'v1', name: `pods/${name}`, kind, namespaced: true, verbs };
}

/** What kubectl asks before it gets to an object. */
export function discoveryRoutes(offers: readonly Offer[]): PlainRoute[] {
  const versions = [...new Set(offers.map(({ apiVersion }) => apiVersion))];
  const groups = versions.filter(groupOf).map((groupVersion) => {
    const preferredVersion = { groupVersion, version: groupVersion.split('/')[1] };
    return { name: groupOf(groupVersion), versions: [preferredVersion], preferredVersion };
  });
  const listOf = (groupVersion: string): object => ({
    kind: 'APIResourceList',
    groupVersion,
    resources: offers.flatMap(({ apiVersion, ...offer }) =>
      apiVersion === groupVersion
        ? {
            ...offer,
            singularName:
              offer.name.includes('/') || groupVersion.startsWith('metrics')
                ? ''
                : offer.kind.toLowerCase(),
          }
        : [],
    ),
  });
  const documents: [string, object][] = [
    ['/version', KUBERNETES_VERSION],
    ['/api', { kind: 'APIVersions', versions: ['v1'] }],
    ['/apis', { kind: 'APIGroupList', apiVersion: 'v1', groups }],
    ...versions.map((each): [string, object] => [pathOf(each), listOf(each)]),
  ];
  return [
    ...documents.map(([path, document]): PlainRoute => ({
      methods: ['GET'],
      paths: [path],
      answer: ({ response }) => sendJson(response, document),
    })),
    // An empty schema. With none, `kubectl apply` stops before it is told where manifests go.
    {
      methods: ['GET'],
      paths: ['/openapi/v2'],
      answer: ({ response }) => send(response, 'application/octet-stream', ''),
    },
  ];
}
