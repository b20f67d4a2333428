export const POD_SETTINGS = {};
