export const DEVICE_SETTINGS = {};
