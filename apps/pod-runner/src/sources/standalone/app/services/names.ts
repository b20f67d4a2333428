import { hostnameUnder, type Served } from './endpoints.js';

export interface Name {
  ip: string;
  /** `SERVICE`, or `HOST.SERVICE`. */
  name: string;
  namespace: string;
}

/** Those that never change come first, so that a reader of a file being rewritten still finds them. */
export function namesOf(all: readonly Served[]): Name[] {
  const fixed = all.flatMap(({ service: { metadata }, address }) =>
    address?.clusterIP
      ? { ip: address.clusterIP, name: metadata.name, namespace: metadata.namespace }
      : [],
  );
  const ofPods = all.flatMap(({ service, endpoints }) => {
    const { name, namespace } = service.metadata;
    return endpoints
      .filter(({ isReady }) => isReady)
      .flatMap(({ pod, ip }) => {
        const host = hostnameUnder(service, pod);
        const names = [
          ...(service.spec.clusterIP === 'None' ? [name] : []),
          ...(host ? [`${host}.${name}`] : []),
        ];
        return names.map((each) => ({ ip, name: each, namespace }));
      });
  });
  return [...fixed, ...ofPods];
}

/** With each form that a pod's search path would find in a cluster. */
export function hostsLines(names: readonly Name[], from: string, domain: string): string {
  return names
    .map(({ ip, name, namespace }) => {
      const long = `${name}.${namespace}`;
      return `${[ip, `${long}.svc.${domain}`, `${long}.svc`, long, ...(namespace === from ? [name] : [])].join('\t')}\n`;
    })
    .join('');
}
