import type { ObjectContent } from '@caulk/contracts';
import { referencesOf, serviceVariablesFor } from '@caulk/pod-spec';
import { keyOfObject, type ManifestObject } from '@caulk/pod-spec/objects';
import type { Service } from '@caulk/service';
import { wantsClusterDns } from '../../../cri/dns.js';
import { DEFAULT_DOMAIN } from '../../../cri/network.js';
import { warnAbout } from '../../../pod/events.js';
import type { RunRecord } from '../../../run/record.js';
import type { Inputs } from '../directory-objects.js';
import type { Claims } from './claims.js';
import type { Served } from './services/endpoints.js';
import { hostsLines, type Name } from './services/names.js';

/** The ConfigMaps and Secrets, by `keyOfObject`. */
export function contentsOf(
  objects: readonly ManifestObject[],
  versionOf: (key: string) => string,
): Inputs['contents'] {
  return new Map(
    objects.flatMap((object): [string, ObjectContent][] => {
      const key = keyOfObject(object);
      const version = versionOf(key);
      if (object.kind === 'Secret')
        return [[key, { version, type: object.type, text: {}, base64: object.data ?? {} }]];
      return object.kind === 'ConfigMap'
        ? [[key, { version, text: object.data ?? {}, base64: object.binaryData ?? {} }]]
        : [];
    }),
  );
}

export function inputsOf(
  { config }: Service,
  contents: Inputs['contents'],
  claims: Claims,
  served: readonly Served[],
  names: readonly Name[],
): Inputs {
  const addresses = served.flatMap(({ service: { metadata, spec }, address }) =>
    address?.clusterIP ? { ...metadata, ip: address.clusterIP, ports: spec.ports ?? [] } : [],
  );
  const lines = new Map<string, string>();
  return {
    contents,
    claim: (scope, pod, name) => claims.use(scope, pod, name),
    variables({ metadata: { namespace }, spec: { enableServiceLinks = true } }) {
      const variables = serviceVariablesFor(addresses, { namespace, enableServiceLinks });
      return new Map(variables.map(({ name, value }) => [name, value]));
    },
    names(pod) {
      const { namespace } = pod.metadata;
      const text =
        lines.get(namespace) ??
        hostsLines(names, namespace, config.clusterDomain || DEFAULT_DOMAIN);
      lines.set(namespace, text);
      return wantsClusterDns(pod) ? text : '';
    },
  };
}

/** A process keeps the variables that it was started with, so an edit does not reach those by itself. */
export function warnOfOldVariables(
  service: Service,
  records: readonly RunRecord[],
  before: Inputs['contents'],
  after: Inputs['contents'],
): void {
  for (const { pod } of records.filter(({ phase, sandbox }) => phase.is === 'running' && sandbox)) {
    const changed = referencesOf(pod.spec).flatMap(({ kind, name, keys, path }) => {
      const key = keyOfObject({ kind, metadata: { name, namespace: pod.metadata.namespace } });
      const valuesIn = (content: ObjectContent | undefined): string => {
        const all = { ...content?.text, ...content?.base64 };
        return JSON.stringify(keys.length > 0 ? keys.map((each) => all[each]) : all);
      };
      const isEdited =
        before.has(key) && after.has(key) && before.get(key)?.version !== after.get(key)?.version;
      const isVariable = path[3] === 'env' || path[3] === 'envFrom';
      return isEdited && isVariable && valuesIn(before.get(key)) !== valuesIn(after.get(key))
        ? key
        : [];
    });
    if (changed.length === 0) continue;
    const message = `its variables from ${[...new Set(changed)].join(', ')} change at its next start: use \`caulk restart\``;
    warnAbout(service, pod, 'VariablesOutdated', message);
  }
}
