import { constants, generateKeyPair, type KeyPairKeyObjectResult, sign } from 'node:crypto';
import { promisify } from 'node:util';
import { podCertificate } from '@caulk/contracts';
import { type ApiObject, apiPath } from '@caulk/kube-api';
import { hasFinished, type Pod, type Projection } from '@caulk/pod-spec';
import {
  backoffMs,
  messageOf,
  NO_DEADLINE,
  retry,
  type Scope,
  ScopedMap,
  Wakeup,
} from '@caulk/scope';
import { despiteAuthorizerLag } from '../authorizer-lag.js';
import type { Context } from '../context.js';
import type { NodeKeeper } from '../node/keeper.js';
import type { BoundPod, BoundPods } from '../pods/bound-pods.js';

const ANSWER_WITHIN_MS = 3_000;
const POLL = { firstDelayMs: 100, maxDelayMs: 10_000 };
const RETRY = { firstDelayMs: 1_000, maxDelayMs: 300_000 };
/** Also how soon a pod asks again once its certificate is due. */
const CHECK_MS = 10_000;

type Source = NonNullable<Projection['podCertificate']>;

interface Issued {
  key: string;
  chain: string;
  renewAt: number;
  expiresAt: number;
}

interface Kept {
  issued?: Issued;
  /** Why there is none. */
  obstacle: string;
  readonly arrival: Wakeup;
}

interface CertificateRequest extends ApiObject {
  status?: {
    conditions?: { type: string; reason?: string; message?: string }[];
    certificateChain?: string;
    beginRefreshAt?: string;
    notAfter?: string;
  };
}

function newKey(keyType: string): Promise<KeyPairKeyObjectResult> {
  const generate = promisify(generateKeyPair);
  const [, kind, size] = /^(RSA|ECDSAP)(\d+)$/.exec(keyType) ?? [];
  if (kind === 'RSA') return generate('rsa', { modulusLength: Number(size) });
  if (kind === 'ECDSAP') return generate('ec', { namedCurve: `P-${size ?? ''}` });
  if (keyType === 'ED25519') return generate('ed25519', {});
  throw new Error(`the key type ${keyType} is not supported`);
}

/** The keys of `podCertificate` volumes, which are never stored. Each is renewed while its pod runs. */
export function answerPodCertificates(context: Context, pods: BoundPods, node: NodeKeeper): void {
  const { api, bus, config, scope } = context;
  const certificates = new ScopedMap<string, Kept>();

  const submit = async (
    task: Scope,
    { metadata, spec }: Pod,
    source: Source,
    key: KeyPairKeyObjectResult,
    path: string,
  ): Promise<CertificateRequest> => {
    const { name, namespace, uid } = metadata;
    const { serviceAccountName = 'default' } = spec;
    const account = await despiteAuthorizerLag(task, (attempt) =>
      api.get<ApiObject>(
        attempt,
        apiPath`/api/v1/namespaces/${namespace}/serviceaccounts/${serviceAccountName}`,
      ),
    );
    const proof = sign(source.keyType === 'ED25519' ? null : 'sha256', Buffer.from(uid), {
      key: key.privateKey,
      ...(source.keyType.startsWith('RSA') && { padding: constants.RSA_PKCS1_PSS_PADDING }),
    });
    return api.create<CertificateRequest>(task, path, {
      metadata: {
        generateName: 'req-',
        ownerReferences: [{ apiVersion: 'v1', kind: 'Pod', name, uid }],
      },
      spec: {
        signerName: source.signerName,
        maxExpirationSeconds: source.maxExpirationSeconds,
        podName: name,
        podUID: uid,
        serviceAccountName,
        serviceAccountUID: account.metadata.uid,
        nodeName: config.nodeName,
        nodeUID: node.current?.metadata.uid,
        pkixPublicKey: key.publicKey.export({ type: 'spki', format: 'der' }).toString('base64'),
        proofOfPossession: proof.toString('base64'),
      },
    });
  };

  const obtain = async (task: Scope, pod: Pod, source: Source, kept: Kept): Promise<Issued> => {
    const path = apiPath`/apis/certificates.k8s.io/v1alpha1/namespaces/${pod.metadata.namespace}/podcertificaterequests`;
    const key = await task.wait(newKey(source.keyType), NO_DEADLINE);
    const { name } = (await submit(task, pod, source, key, path)).metadata;
    kept.obstacle = `the signer ${source.signerName} has not answered the PodCertificateRequest ${name}`;
    for (let looks = 1; ; looks++) {
      await task.sleep(backoffMs(POLL, looks));
      const { status = {} } = await despiteAuthorizerLag(task, (attempt) =>
        api.get<CertificateRequest>(attempt, path + apiPath`/${name}`),
      );
      const refusal = status.conditions?.find(({ type }) => type === 'Denied' || type === 'Failed');
      if (refusal) {
        const { type, reason = '', message = '' } = refusal;
        throw new Error(`the PodCertificateRequest ${name} is ${type} (${reason}): ${message}`);
      }
      if (!status.certificateChain) continue;
      return {
        key: key.privateKey.export({ type: 'pkcs8', format: 'pem' }).toString(),
        chain: status.certificateChain,
        renewAt: Date.parse(status.beginRefreshAt ?? ''),
        expiresAt: Date.parse(status.notAfter ?? ''),
      };
    }
  };

  const keep = (bound: BoundPod, key: string, source: Source): Kept => {
    const kept: Kept = { obstacle: 'it has yet to be requested', arrival: new Wakeup() };
    const onFailure = (error: unknown): void => {
      kept.obstacle = messageOf(error);
    };
    bound.scope.task('pod-certificate', source.signerName, async (task) => {
      certificates.set(task, key, kept);
      task.on(pods, 'scheduled', () => hasFinished(bound.pod) && task.end());
      for (;;) {
        const issued = await retry(task, { ...RETRY, onFailure }, (attempt) =>
          obtain(attempt, bound.pod, source, kept),
        );
        kept.issued = issued;
        kept.arrival.notify();
        // In steps, as the clock may jump.
        do await task.sleep(CHECK_MS);
        while (task.clock.now() < issued.renewAt);
      }
    });
    return kept;
  };

  bus.handle(scope, podCertificate, async ({ podUid, volume, source: index }, call) => {
    const bound = pods.withUid(podUid);
    const { projected } = bound.pod.spec.volumes?.find(({ name }) => name === volume) ?? {};
    const source = projected?.sources?.[index]?.podCertificate;
    if (!source || hasFinished(bound.pod)) throw new Error('the pod needs no such certificate');
    const key = JSON.stringify([podUid, volume, index]);
    const kept = certificates.get(key) ?? keep(bound, key, source);
    if (!kept.issued) await kept.arrival.wait(call, ANSWER_WITHIN_MS);
    const now = scope.clock.now();
    if (!kept.issued || kept.issued.expiresAt <= now)
      throw new Error(`there is no valid certificate: ${kept.obstacle}`);
    return { ...kept.issued, renewAt: Math.max(kept.issued.renewAt, now + CHECK_MS) };
  });
}
