import { type CredentialProvider, readCredentialProviders } from '@caulk/node/credential-providers';
import type { Pod } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { Objects } from '../../pod/objects.js';
import { type Credential, credentialsFor, matchesImage, qualified } from '../keyring.js';
import { ANYONE, type Keys } from '../pull-records.js';
import { accountOf, NotForThisPod } from './account.js';
import { ProviderRuns } from './runs.js';

/** The kubelet's credential provider plugins. One that fails stops no pull, as the image may need none. */
export class CredentialProviders {
  readonly #service: Service;
  readonly #objects: Objects;
  readonly #runs: ProviderRuns;

  constructor(service: Service, objects: Objects) {
    this.#service = service;
    this.#objects = objects;
    this.#runs = new ProviderRuns(service);
  }

  /** With `own`, only providers that can give a pod what the node as a whole lacks are asked. */
  async keysFor(scope: Scope, pod: Pod, repository: string, which: 'all' | 'own'): Promise<Keys> {
    const { env, config, log } = this.#service;
    const notes: string[] = [];
    const passOver = (what: string, error: unknown): [] => {
      scope.throwIfAborted();
      const note = `${what} was passed over: ${messageOf(error)}`;
      notes.push(note);
      if (!(error instanceof NotForThisPod)) log.warn({ image: repository }, note);
      return [];
    };
    // Read for each pull, so that a change needs no restart.
    const providers = await readCredentialProviders(env.disk, config).catch((error: unknown) =>
      passOver("the credential providers' config", error),
    );
    const asked = providers
      .filter(({ tokenAttributes }) => which === 'all' || tokenAttributes)
      .filter(({ matchImages }) => matchImages.some((each) => matchesImage(each, repository)))
      .map((provider) =>
        this.#ask(scope, provider, pod, repository).catch((error: unknown) =>
          passOver(`the credential provider ${provider.name}`, error),
        ),
      );
    const keyring = (await Promise.all(asked)).flat();
    const keys = credentialsFor(repository, keyring).map((auth) => ({
      auth,
      proofs: keyring.filter((each) => each.auth === auth).map(({ proof }) => proof),
    }));
    return { keys, notes };
  }

  async #ask(
    scope: Scope,
    provider: CredentialProvider,
    pod: Pod,
    repository: string,
  ): Promise<(Credential & { proof: string })[]> {
    const { tokenAttributes } = provider;
    const account = tokenAttributes
      ? await accountOf(scope, this.#objects, pod, tokenAttributes)
      : undefined;
    const { keyring } = await this.#runs.ask(scope, {
      provider,
      image: qualified(repository),
      account,
    });
    if (credentialsFor(repository, keyring).length === 0) {
      throw new NotForThisPod('it has no credentials for this image');
    }
    return keyring.map((credential) => ({ ...credential, proof: account?.proof ?? ANYONE }));
  }
}
