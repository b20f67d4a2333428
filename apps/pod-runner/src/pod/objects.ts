import {
  type ObjectContent,
  type ObjectName,
  readObject,
  serviceAccountToken,
  serviceVariables,
} from '@caulk/contracts';
import { isScheduled, type Pod } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';

/** A static pod must start without an API server, so it waits no longer for the Services. */
const STATIC_POD_PATIENCE_MS = 500;

export type Kind = ObjectName['kind'];

export interface TokenWish {
  audience?: string;
  expirationSeconds?: number;
}

export function keyOf({ kind, namespace, name }: ObjectName): string {
  return `${kind} ${namespace}/${name}`;
}

/**
 * Fetches from cluster-link what one step of one pod needs. It lasts no longer than the step, so
 * pod-runner keeps no Secret, and within the step an object is always the same version.
 */
export class Reader {
  /** What has been read, by `keyOf`. An object that does not exist has no version. */
  readonly versions = new Map<string, string | undefined>();
  /** When the first of the tokens that have been read is due, in milliseconds since 1970. */
  renewAt = Infinity;
  readonly #service: Pick<Service, 'bus' | 'config'>;
  readonly #scope: Scope;
  readonly #pod: Pod;
  readonly #objects = new Map<string, ObjectContent | undefined>();

  constructor(service: Pick<Service, 'bus' | 'config'>, scope: Scope, pod: Pod) {
    this.#service = service;
    this.#scope = scope;
    this.#pod = pod;
  }

  /** Undefined only if the API server has said that there is none. No answer is an error. */
  async object(kind: Kind, name: string): Promise<ObjectContent | undefined> {
    const wanted = { kind, namespace: this.#pod.metadata.namespace, name };
    const key = keyOf(wanted);
    if (name === '' || this.#objects.has(key)) return this.#objects.get(key);
    const { signal } = this.#scope;
    const { object } = await this.#service.bus.request(readObject, wanted, { signal });
    this.#objects.set(key, object);
    this.versions.set(key, object?.version);
    return object;
  }

  async token({ audience, expirationSeconds }: TokenWish): Promise<string> {
    const wanted = { podUid: this.#pod.metadata.uid, audience, expirationSeconds };
    const { signal } = this.#scope;
    const reply = await this.#service.bus.request(serviceAccountToken, wanted, { signal });
    this.renewAt = Math.min(this.renewAt, reply.renewAt);
    return reply.token;
  }

  async serviceVariables(): Promise<Map<string, string>> {
    const { bus, config } = this.#service;
    const { metadata, spec } = this.#pod;
    const required = isScheduled(this.#pod);
    if (!required && config.kubeconfig === undefined) return new Map();
    try {
      const { variables } = await bus.request(
        serviceVariables,
        { namespace: metadata.namespace, enableServiceLinks: spec.enableServiceLinks ?? true },
        { signal: this.#scope.signal, timeoutMs: required ? undefined : STATIC_POD_PATIENCE_MS },
      );
      return new Map(variables.map(({ name, value }) => [name, value]));
    } catch (error) {
      if (required || this.#scope.aborted) throw error;
      return new Map();
    }
  }
}
