import type { ApiObject } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';

export type Cell = string | number | boolean | undefined;

/** Columns by their headings. */
export type Columns<T> = Record<string, (object: T, now: number) => Cell>;

/** One kind of object that kubectl can read. */
export interface Resource<T extends ApiObject = ApiObject> {
  /** Such as `apps/v1`. */
  apiVersion: string;
  kind: string;
  plural: string;
  shortNames?: string[];
  isClusterWide?: boolean;
  /** Whether `kubectl get all` has it. */
  isInAll?: boolean;
  /** What a field selector may name, besides the name and namespace. */
  fields?: string[];
  columns: Columns<never>;
  /** Those that `-o wide` adds. */
  wideColumns?: Columns<never>;
  list(scope: Scope): Promise<readonly T[]>;
  /** Calls `onChange` when `list` may give something else. Without it, there is no watch. */
  follow?(scope: Scope, onChange: () => void): void;
}

export function pathOf(apiVersion: string): string {
  return apiVersion.includes('/') ? `/apis/${apiVersion}` : `/api/${apiVersion}`;
}

export function groupOf(apiVersion: string): string {
  return apiVersion.split('/').slice(0, -1).join();
}

/** The plain value at a path such as `status.phase`. */
export function fieldOf(object: object, path: string): Cell {
  return path
    .split('.')
    .reduce<unknown>(
      (value, key) => (value as Record<string, unknown> | undefined)?.[key],
      object,
    ) as Cell;
}
