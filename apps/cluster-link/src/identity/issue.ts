import { type ApiObject, hasCode, type KubeClient, listAndWatch } from '@caulk/kube-api';
import type { Scope } from '@caulk/scope';
import { newSigningRequest } from './signing-request.js';

const REQUESTS = '/apis/certificates.k8s.io/v1/certificatesigningrequests';
const USUAL_WAIT_MS = 10_000;
const APPROVAL_TIMEOUT_MS = 15 * 60_000;

interface CertificateRequest extends ApiObject {
  status?: { certificate?: string; conditions?: { type: string; message?: string }[] };
}

/** Asks the cluster to sign a new key. Resolves to the certificate and the key, as one PEM. */
export async function issueCertificate(
  parent: Scope,
  api: KubeClient,
  nodeName: string,
  onTrouble: (error: unknown) => void,
): Promise<string> {
  const { name, pem, keyPem } = newSigningRequest(nodeName);
  await using scope = parent.child('certificate-request', name);
  const spec = {
    request: Buffer.from(pem).toString('base64'),
    signerName: 'kubernetes.io/kube-apiserver-client-kubelet',
    usages: ['digital signature', 'client auth'],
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
  return (await scope.wait(signed, APPROVAL_TIMEOUT_MS, `the approval of ${name}`)) + keyPem;
}
