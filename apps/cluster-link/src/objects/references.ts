import { type ObjectName, trustBundleName } from '@caulk/contracts';
import { everyContainer, type Pod } from '@caulk/pod-spec';

/** Every object that the pod names. One may come more than once. */
export function referencesOf(pod: Pod): ObjectName[] {
  const { volumes = [], imagePullSecrets = [] } = pod.spec;
  const projections = volumes.flatMap(({ projected }) => projected?.sources ?? []);
  const containers = everyContainer(pod).map(({ container }) => container);
  const variables = containers.flatMap(({ env = [] }) => env.map(({ valueFrom }) => valueFrom));
  const sources = containers.flatMap(({ envFrom = [] }) => envFrom);
  const named = (kind: ObjectName['kind'], names: (string | undefined)[]): ObjectName[] =>
    names.flatMap((name) => (name ? { kind, namespace: pod.metadata.namespace, name } : []));
  return [
    ...named('ConfigMap', [
      ...[...volumes, ...projections].map(({ configMap }) => configMap?.name),
      ...variables.map((variable) => variable?.configMapKeyRef?.name),
      ...sources.map(({ configMapRef }) => configMapRef?.name),
    ]),
    ...named(
      'ClusterTrustBundle',
      projections.map(({ clusterTrustBundle: source }) => source && trustBundleName(source)),
    ),
    ...named('Secret', [
      ...volumes.map(({ secret }) => secret?.secretName),
      ...projections.map(({ secret }) => secret?.name),
      ...variables.map((variable) => variable?.secretKeyRef?.name),
      ...sources.map(({ secretRef }) => secretRef?.name),
      ...imagePullSecrets.map(({ name }) => name),
    ]),
  ];
}
