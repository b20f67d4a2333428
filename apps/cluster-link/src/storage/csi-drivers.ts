import type { CsiDriverSpec } from '@caulk/contracts';
import { type ApiObject, listAndWatch } from '@caulk/kube-api';
import { messageOf, type Scope } from '@caulk/scope';
import type { Context } from '../context.js';
import { FirstList } from '../objects/first-list.js';

interface ApiCsiDriver extends ApiObject {
  spec: CsiDriverSpec;
}

/** The cluster's CSIDriver objects. A node that has no use for them opens no watch. */
export class CsiDrivers {
  readonly #context: Context;
  readonly #specs = new Map<string, CsiDriverSpec>();
  readonly #firstList = new FirstList();
  #watching = false;

  constructor(context: Context) {
    this.#context = context;
  }

  watch(): void {
    if (this.#watching) return;
    this.#watching = true;
    const take = ({ metadata, spec }: ApiCsiDriver, deleted: boolean): void => {
      if (deleted) this.#specs.delete(metadata.name);
      else this.#specs.set(metadata.name, spec);
    };
    listAndWatch<ApiCsiDriver>(this.#context.scope, this.#context.api, {
      path: '/apis/storage.k8s.io/v1/csidrivers',
      fieldSelector: '',
      onList: (listed) => {
        this.#specs.clear();
        for (const driver of listed) take(driver, false);
        this.#firstList.arrived();
      },
      onChange: take,
      onHealth: this.#firstList.noteHealth,
    });
  }

  async specOf(scope: Scope, name: string): Promise<CsiDriverSpec | undefined> {
    this.watch();
    await this.#firstList.wait(scope).catch((error: unknown) => {
      throw new Error(`cannot list the CSIDrivers: ${messageOf(error)}`, { cause: error });
    });
    return this.#specs.get(name);
  }
}
