import { createHash, generateKeyPairSync } from 'node:crypto';
import { type ApiObject, hasCode, type KubeClient, listAndWatch } from '@caulk/kube-api';
import type { Scope } from '@caulk/scope';
import type { Use } from './certificate-file.js';

const REQUESTS = '/apis/certificates.k8s.io/v1/certificatesigningrequests';
const USUAL_WAIT_MS = 10_000;
const APPROVAL_TIMEOUT_MS = 15 * 60_000;

const SIGNERS: Record<Use, string> = {
  client: 'kubernetes.io/kube-apiserver-client-kubelet',
  server: 'kubernetes.io/kubelet-serving',
};

export interface Wanted {
  use: Use;
  nodeName: string;
  /** A server's names and addresses. */
  hosts: readonly string[];
}

interface CertificateRequest extends ApiObject {
  status?: { certificate?: string; conditions?: { type: string; message?: string }[] };
}

/** Asks the cluster to sign a new key. Resolves to the certificate and the key, as one PEM. */
export async function issueCertificate(
  parent: Scope,
  api: KubeClient,
  { use, nodeName, hosts }: Wanted,
  onTrouble: (error: unknown) => void,
): Promise<string> {
  const { signingRequest } = await import('@caulk/service/x509');
  const { privateKey: key } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const keyPem = key.export({ type: 'sec1', format: 'pem' }).toString();
  const subject = { commonName: `system:node:${nodeName}`, organizations: ['system:nodes'], key };
  const pem = await signingRequest(subject, hosts);
  // Made from the request, so that a repeated POST makes no second object.
  const name = `node-csr-${createHash('sha256').update(pem).digest('hex').slice(0, 40)}`;
  await using scope = parent.child('certificate-request', name);
  const spec = {
    request: Buffer.from(pem).toString('base64'),
    signerName: SIGNERS[use],
    usages: ['digital signature', `${use} auth`],
  };
  await api.retry(scope, onTrouble, (attempt) =>
    api.create(attempt, REQUESTS, { metadata: { name }, spec }).catch((error: unknown) => {
      if (!hasCode(error, 409)) throw error;
    }),
  );
  scope.after(USUAL_WAIT_MS, () => {
    onTrouble(`the request is not signed yet: run \`kubectl certificate approve ${name}\``);
  });
  const signed = new Promise<string>((resolve, reject) => {
    const look = (request: CertificateRequest | undefined): void => {
      if (!request) reject(new Error(`the request ${name} was deleted`));
      const { certificate, conditions = [] } = request?.status ?? {};
      const refusal = conditions.find(({ type }) => type === 'Denied' || type === 'Failed');
      if (refusal) reject(new Error(`${name} is ${refusal.type}: ${refusal.message ?? ''}`));
      else if (certificate) resolve(Buffer.from(certificate, 'base64').toString());
    };
    listAndWatch<CertificateRequest>(scope, api, {
      path: REQUESTS,
      fieldSelector: `metadata.name=${name}`,
      onList: ([request]) => look(request),
      onChange: (request, deleted) => look(deleted ? undefined : request),
    });
  });
  const chain = await scope.wait(signed, APPROVAL_TIMEOUT_MS, `the approval of ${name}`);
  return `${chain.trimEnd()}\n${keyPem}`;
}
