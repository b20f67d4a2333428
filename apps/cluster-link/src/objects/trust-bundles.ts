import { createHash } from 'node:crypto';
import type { ObjectContent, ObjectName, TrustBundleSource } from '@caulk/contracts';
import { type ApiObject, fieldIs, type KubeClient, listAndWatch } from '@caulk/kube-api';
import { selects } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';

const CERTIFICATE = /-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----/g;

interface TrustBundle extends ApiObject {
  spec: { trustBundle: string };
}

/** With a signer, no selector matches nothing, and an empty one everything. */
function isWanted({ name, labelSelector }: TrustBundleSource, { metadata }: TrustBundle): boolean {
  return !!name || (!!labelSelector && selects(labelSelector, metadata.labels));
}

/** Each certificate once, without the text between them. Undefined if no bundle is selected. */
function anchorsOf(bundles: TrustBundle[]): ObjectContent | undefined {
  if (bundles.length === 0) return undefined;
  const bodies = bundles.flatMap(({ spec }) =>
    [...spec.trustBundle.matchAll(CERTIFICATE)].map(([, body = '']) => body.replace(/\s/g, '')),
  );
  const pem = [...new Set(bodies)]
    .sort()
    .map((body) => body.replace(/.{1,64}/g, '$&\n'))
    .map((lines) => `-----BEGIN CERTIFICATE-----\n${lines}-----END CERTIFICATE-----\n`)
    .join('');
  return { version: createHash('sha256').update(pem).digest('hex'), text: { pem }, base64: {} };
}

export function watchTrustBundles(
  scope: Scope,
  api: KubeClient,
  { name }: ObjectName,
  take: (content: ObjectContent | undefined) => void,
  onHealth: (failure: unknown) => void,
): void {
  const source = JSON.parse(name) as TrustBundleSource;
  const selected = new Map<string, TrustBundle>();
  const note = (bundle: TrustBundle, deleted: boolean): void => {
    if (!deleted && isWanted(source, bundle)) selected.set(bundle.metadata.name, bundle);
    else selected.delete(bundle.metadata.name);
  };
  listAndWatch<TrustBundle>(scope, api, {
    path: '/apis/certificates.k8s.io/v1beta1/clustertrustbundles',
    fieldSelector: source.name
      ? fieldIs('metadata.name', source.name)
      : fieldIs('spec.signerName', source.signerName ?? ''),
    onList(bundles) {
      selected.clear();
      for (const bundle of bundles) note(bundle, false);
      take(anchorsOf([...selected.values()]));
    },
    onChange(bundle, deleted) {
      note(bundle, deleted);
      take(anchorsOf([...selected.values()]));
    },
    onHealth,
  });
}
