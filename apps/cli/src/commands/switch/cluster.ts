import { apiPath, KubeClient, readKubeconfig } from '@caulk/kube-api';
import type { Pod } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';

const OPTIONS = { timeoutMs: 5_000 };

/** What the API server says of this node, asked with the node's own credentials. */
export class Cluster {
  readonly #api: KubeClient;
  readonly #nodeName: string;

  constructor(scope: Scope, kubeconfig: string, nodeName: string) {
    this.#api = new KubeClient(scope, () => readKubeconfig(kubeconfig));
    this.#nodeName = nodeName;
  }

  async pods(scope: Scope): Promise<Pod[]> {
    const path = apiPath`/api/v1/pods?fieldSelector=spec.nodeName%3D${this.#nodeName}`;
    return (await this.#api.get<{ items: Pod[] }>(scope, path, OPTIONS)).items;
  }

  /** Undefined if the Node is Ready. */
  async whyNotReady(scope: Scope): Promise<string | undefined> {
    const { status } = await this.#api.get<{
      status?: { conditions?: { type: string; status: string; message?: string }[] };
    }>(scope, apiPath`/api/v1/nodes/${this.#nodeName}`, OPTIONS);
    const ready = status?.conditions?.find(({ type }) => type === 'Ready');
    return ready?.status === 'True' ? undefined : `the Node is not Ready: ${ready?.message ?? ''}`;
  }

  async renewedAt(scope: Scope): Promise<number> {
    const path = apiPath`/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/${this.#nodeName}`;
    const { spec } = await this.#api.get<{ spec: { renewTime?: string } }>(scope, path, OPTIONS);
    return Date.parse(spec.renewTime ?? '');
  }
}
